// One FIFO in shared memory: a ring of cache-line headers, and a ring of bytes for the payloads that do not
// fit their header. Zeroed memory is an empty FIFO.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "transport/doorbell.hpp"
#include "transport/shm/heap.hpp"
#include "transport/shm/progress.hpp"
#include "transport/shm/segment.hpp"
#include "transport/shm/single_copy.hpp"

namespace tutti::shm {

// A small message is one cache line, flag and all, so it costs one transfer between cores.
struct alignas(64) Header {
  std::atomic<std::uint32_t> sequence;  // release/acquire: publishes the rest of the line and the payload
  std::uint32_t bytes;                  // or kElsewhere
  Call call;
  std::array<std::byte, 32> payload;
};
static_assert(sizeof(Header) == 64);

// A header with this length holds a Location in place of its payload. The message's room in the ring stays
// empty but counts as used, so a sender gets no further ahead than if it had copied there.
inline constexpr std::uint32_t kElsewhere = UINT32_MAX;
struct Location {
  // The last two are the caller's own buffer. The receiver relies on that order.
  enum class In : std::uint8_t { ring, pool, swap, heap, process };
  std::uint64_t offset;  // or the swap buffer's index, or the address in the process
  std::uint32_t bytes;
  In in;
  bool timed;  // the receiver reports how long it took to get the payload
};

inline constexpr std::uint32_t kMostHeaders = 256;
// Receivers give credit back once for this share of the FIFO, so that its cache line seldom moves between
// cores.
inline constexpr std::uint32_t kCreditsPerFifo = 8;
inline constexpr std::uint32_t kMostTimed = 16;  // messages that may await their report

struct Control {
  alignas(128) std::atomic<Progress> released;  // release/acquire: the receiver's reads precede reuse
  // The reports on timed messages, which take these in turn. `released` publishes them.
  std::array<std::uint32_t, kMostTimed> nanoseconds;
  alignas(128) HeapOffer heap;
  SingleCopyOffer single_copy;
  alignas(128) std::array<Header, kMostHeaders> headers;
};
static_assert(sizeof(Control) <= kViewAlignment && std::atomic<Progress>::is_always_lock_free);

// Both are powers of two.
struct FifoSize {
  std::uint32_t headers;
  std::uint32_t ring_bytes;
};

// The base of a FIFO's two ends. Each end works out where a payload lies from the lengths alone.
class End {
 public:
  End(std::shared_ptr<std::byte> memory, FifoSize size, Doorbell& other_end)
      : control_(reinterpret_cast<Control*>(memory.get())),
        ring_(memory.get() + kViewAlignment),
        headers_(size.headers),
        ring_bytes_(size.ring_bytes),
        other_end_(&other_end),
        memory_(std::move(memory)) {}

 protected:
  // Headers are used in an order that no prefetcher can guess, or the receiver's would take lines that the
  // sender is about to write. Triangular numbers, times an odd one, reach each place once.
  [[nodiscard]] Header& header(std::uint32_t ahead = 0) const {
    const std::uint32_t turn = (done_.messages + ahead) & (headers_ - 1);
    return control_->headers[turn * (turn + 1) / 2 * 67 & (headers_ - 1)];
  }

  // Finds the next message's payload, and sets `next_` to just past it.
  std::byte* place(std::uint32_t bytes) {
    next_ = {done_.messages + 1, done_.bytes};
    if (bytes <= sizeof(Header::payload)) return header().payload.data();
    std::uint32_t start = done_.bytes & (ring_bytes_ - 1);
    if (start + padded(bytes) > ring_bytes_) {  // a payload never wraps
      next_.bytes += ring_bytes_ - start;
      start = 0;
    }
    next_.bytes += padded(bytes);
    return ring_ + start;
  }

  Control* control_;
  std::byte* ring_;
  std::uint32_t headers_;
  std::uint32_t ring_bytes_;
  Progress done_;
  Progress next_;
  Doorbell* other_end_;

 private:
  std::shared_ptr<std::byte> memory_;
};

}  // namespace tutti::shm
