#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace tutti {

// Lets one rank sleep until another, in any process, has something for it. Zeroed memory is a valid doorbell.
//
// Ringing has no fence, since that would stall every message on its cache miss. So a ring in the very
// instant of arming can be missed, and every sleep has a limit.
class alignas(128) Doorbell {
 public:
  void ring() {
    if (armed_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      if (armed_.exchange(0) != 0) syscall(SYS_futex, &armed_, FUTEX_WAKE, 1);
    }
  }

  // The owner arms, looks for work once more, and only then sleeps.
  void arm() { armed_.store(1); }
  void disarm() { armed_.store(0, std::memory_order_relaxed); }
  [[nodiscard]] bool armed() const { return armed_.load(std::memory_order_relaxed) != 0; }

  // `limit` is under a second.
  void sleep(std::chrono::nanoseconds limit) {
    const timespec timeout{0, limit.count()};
    syscall(SYS_futex, &armed_, FUTEX_WAIT, 1, &timeout);
  }

 private:
  std::atomic<std::uint32_t> armed_{0};  // orders nothing: what it announces has its own flag
};

}  // namespace tutti
