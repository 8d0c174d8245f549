// One FIFO in shared memory: a ring of cache-line headers, and a ring of bytes for the payloads that do not
// fit their header. Zeroed memory is an empty FIFO.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "transport/doorbell.hpp"
#include "transport/link.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {

// A small message is one cache line, flag and all, so it costs one transfer between cores.
struct alignas(64) Header {
  std::atomic<std::uint32_t> sequence;  // release/acquire: publishes the rest of the line and the payload
  std::uint32_t bytes;
  Call call;
  std::array<std::byte, 32> payload;
};
static_assert(sizeof(Header) == 64);

// How far one end has come. Both counts wrap.
struct alignas(8) Progress {
  std::uint32_t messages = 0;
  std::uint32_t bytes = 0;
};

inline constexpr std::uint32_t kHeaders = 256;

struct Control {
  std::array<Header, kHeaders> headers;
  alignas(128) std::atomic<Progress> released;  // release/acquire: the receiver's reads precede reuse
};
static_assert(sizeof(Control) <= kViewAlignment && std::atomic<Progress>::is_always_lock_free);

// What the two ends have in common. Each works out where a payload lies from the lengths alone.
class End {
 public:
  // `ring_bytes` is a power of two.
  End(std::shared_ptr<std::byte> memory, std::uint32_t ring_bytes, Doorbell& other_end)
      : control_(reinterpret_cast<Control*>(memory.get())),
        ring_(memory.get() + kViewAlignment),
        ring_bytes_(ring_bytes),
        other_end_(&other_end),
        memory_(std::move(memory)) {}

 protected:
  [[nodiscard]] Header& header() const { return control_->headers[done_.messages % kHeaders]; }

  // Finds the next message's payload, and sets `next_` to just past it.
  std::byte* place(std::uint32_t bytes) {
    next_ = {done_.messages + 1, done_.bytes};
    if (bytes <= sizeof(Header::payload)) return header().payload.data();
    const std::uint32_t padded = (bytes + sizeof(Header) - 1) & -sizeof(Header);
    std::uint32_t start = done_.bytes & (ring_bytes_ - 1);
    if (start + padded > ring_bytes_) {  // a payload never wraps
      next_.bytes += ring_bytes_ - start;
      start = 0;
    }
    next_.bytes += padded;
    return ring_ + start;
  }

  Control* control_;
  std::byte* ring_;
  std::uint32_t ring_bytes_;
  Progress done_;
  Progress next_;
  Doorbell* other_end_;

 private:
  std::shared_ptr<std::byte> memory_;
};

class SendingEnd final : End {
 public:
  using End::End;

  std::byte* reserve(std::size_t bytes) {
    room_ = {place(static_cast<std::uint32_t>(bytes)), bytes};
    if (fits()) return room_.data();
    // Credits are read only when those in hand run out, so their line mostly stays with the receiver.
    released_ = control_->released.load(std::memory_order_acquire);
    return fits() ? room_.data() : nullptr;
  }
  [[nodiscard]] std::span<std::byte> room() const { return room_; }

  void commit(const Call& call) {
    Header& line = header();
    line.bytes = static_cast<std::uint32_t>(room_.size());
    line.call = call;
    line.sequence.store(next_.messages, std::memory_order_release);
    done_ = next_;
    other_end_->ring();
  }

 private:
  [[nodiscard]] bool fits() const {
    return next_.messages - released_.messages <= kHeaders && next_.bytes - released_.bytes <= ring_bytes_;
  }

  Progress released_;
  std::span<std::byte> room_;
};

class ReceivingEnd final : End {
 public:
  using End::End;

  Message peek() {
    const Header& line = header();
    if (line.sequence.load(std::memory_order_acquire) != done_.messages + 1) return {};
    return {&line.call, place(line.bytes)};
  }

  void release() {
    done_ = next_;
    control_->released.store(done_, std::memory_order_release);
    other_end_->ring();
  }
};

}  // namespace tutti::shm
