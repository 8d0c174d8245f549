#pragma once

#include <atomic>
#include <cstdint>

#include "tutti/detail/os/descriptor.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

// What a doorbell rings if its owner sleeps in poll(), which cannot wait for a futex. It is a datagram socket
// with an abstract name. Nothing is ever read from a datagram, so a stranger's can only cause one more poll.
class WakeSocket {
 public:
  WakeSocket();

  // If the process has run out of descriptors this is empty, and the sleep lasts until its limit.
  [[nodiscard]] const Descriptor& descriptor() const { return socket_; }
  // Call this after each sleep.
  void drain() const;

 private:
  friend class Doorbell;
  Descriptor socket_;
  std::uint32_t name_ = 0;
};

// Lets one rank sleep until another, in any process, has something for it. Zeroed memory is a valid doorbell.
//
// Ringing has no fence, since that would stall every message on its cache miss. So a ring in the very
// instant of arming can be missed, and every sleep has a limit.
class alignas(128) Doorbell {
 public:
  void ring() {
    if (armed()) [[unlikely]]
      wake();
  }

  // The owner arms, looks for work once more, and only then sleeps: here, or on the socket.
  void arm() { armed_.store(kFutex); }
  void arm(const WakeSocket& socket) { armed_.store(kSocket | socket.name_); }
  void disarm() { armed_.store(0, std::memory_order_relaxed); }
  [[nodiscard]] bool armed() const { return armed_.load(std::memory_order_relaxed) != 0; }

  // The sleep is no longer than the wait so far, so that a missed ring costs little. `limit` is under a
  // second.
  void sleep(Seconds waited, Seconds limit = timeouts::kTick);

 private:
  static constexpr std::uint32_t kFutex = 1;
  static constexpr std::uint32_t kSocket = 1U << 31;

  void wake();

  std::atomic<std::uint32_t> armed_{0};  // orders nothing: what it announces has its own flag
};

}  // namespace tutti
