// One FIFO in shared memory: a ring of cache-line headers, and a ring of bytes for the payloads that do not
// fit their header. Zeroed memory is an empty FIFO.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "transport/doorbell.hpp"
#include "transport/link.hpp"
#include "transport/shm/heap.hpp"
#include "transport/shm/pool.hpp"
#include "transport/shm/segment.hpp"
#include "tutti/detail/os/copy.hpp"

namespace tutti::shm {

// A small message is one cache line, flag and all, so it costs one transfer between cores.
struct alignas(64) Header {
  std::atomic<std::uint32_t> sequence;  // release/acquire: publishes the rest of the line and the payload
  std::uint32_t bytes;
  Call call;
  std::array<std::byte, 32> payload;
};
static_assert(sizeof(Header) == 64);

// Special values of Header::bytes: the payload lies in the sender's heap, or in its pool.
inline constexpr std::uint32_t kZeroCopy = UINT32_MAX;
inline constexpr std::uint32_t kPooled = kZeroCopy - 1;
struct PooledPayload {
  std::uint32_t offset;
  std::uint32_t bytes;
};

inline constexpr std::uint32_t kHeaders = 256;

// Receivers give credit back in batches, so that its cache line seldom moves between cores.
inline constexpr std::uint32_t kCreditBatch = 32;

struct Control {
  std::array<Header, kHeaders> headers;
  alignas(128) std::atomic<Progress> released;  // release/acquire: the receiver's reads precede reuse
  alignas(128) HeapOffer heap;                  // how to map the sender's heap
};
static_assert(sizeof(Control) <= kViewAlignment && std::atomic<Progress>::is_always_lock_free);

// The base of a FIFO's two ends. Each end works out where a payload lies from the lengths alone.
class End {
 public:
  // `ring_bytes` is a power of two.
  End(std::shared_ptr<std::byte> memory, std::uint32_t ring_bytes, Doorbell& other_end)
      : control_(reinterpret_cast<Control*>(memory.get())),
        ring_(memory.get() + kViewAlignment),
        ring_bytes_(ring_bytes),
        other_end_(&other_end),
        memory_(std::move(memory)) {}

  [[nodiscard]] HeapOffer& heap_offer() const { return control_->heap; }

 protected:
  // Headers are used in an order that no prefetcher can guess, or the receiver's would take lines that the
  // sender is about to write. Triangular numbers, times an odd one, reach each place once.
  [[nodiscard]] Header& header(std::uint32_t ahead = 0) const {
    const std::uint32_t turn = (done_.messages + ahead) % kHeaders;
    return control_->headers[turn * (turn + 1) / 2 * 67 % kHeaders];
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
  std::uint32_t ring_bytes_;
  Progress done_;
  Progress next_;
  Doorbell* other_end_;

 private:
  std::shared_ptr<std::byte> memory_;
};

class SendingEnd final : End {
 public:
  SendingEnd(End end, std::shared_ptr<Pool> pool)
      : End(std::move(end)), pool_(std::move(pool)), reader_(pool_->add_reader(control_->released)) {}
  using End::heap_offer;
  [[nodiscard]] Pool& pool() const { return *pool_; }

  std::byte* reserve(std::size_t bytes) {
    reserved_ = {place(static_cast<std::uint32_t>(bytes)), bytes};
    if (fits()) return reserved_.data();
    // Credits are read only when the known ones run out, so their cache line mostly stays with the receiver.
    released_ = control_->released.load(std::memory_order_acquire);
    return fits() ? reserved_.data() : nullptr;
  }
  [[nodiscard]] std::span<std::byte> reserved() const { return reserved_; }

  void commit(const Call& call) { commit(call, static_cast<std::uint32_t>(reserved_.size())); }

  void commit(const Call& call, std::uint32_t bytes) {
    Header& line = header();
    line.bytes = bytes;
    line.call = call;
    line.sequence.store(next_.messages, std::memory_order_release);
    done_ = next_;
    // Without this prefetch, each of a run of small messages waits for its cache line from the receiver's
    // core.
    if (bytes <= sizeof line.payload) prefetch_to_write(&header(8));
    other_end_->ring();
  }

  // Sends the message last reserved zero-copy: the header only says where its payload lies in this process's
  // heap.
  void commit_zero_copy(const Call& call, std::uint64_t offset) {
    std::memcpy(place(sizeof offset), &offset, sizeof offset);
    commit(call, kZeroCopy);
    last_zero_copy_ = done_.messages;
  }
  [[nodiscard]] bool has_zero_copy_pending() { return !has_released(control_->released, last_zero_copy_); }

  // Sends a payload that lies in the pool. The reserved slot stays empty but counts as used, so pooling lets
  // a sender get no further ahead.
  void commit_pooled(const Call& call, const std::byte* copy) {
    const PooledPayload payload{pool_->hold(copy, reader_, next_.messages),
                                static_cast<std::uint32_t>(reserved_.size())};
    std::memcpy(header().payload.data(), &payload, sizeof payload);
    commit(call, kPooled);
  }

 private:
  [[nodiscard]] bool fits() const {
    return next_.messages - released_.messages <= kHeaders && next_.bytes - released_.bytes <= ring_bytes_;
  }

  std::shared_ptr<Pool> pool_;
  std::size_t reader_;
  Progress released_;
  std::span<std::byte> reserved_;
  std::optional<std::uint32_t> last_zero_copy_;
};

class ReceivingEnd final : End {
 public:
  ReceivingEnd(End end, std::shared_ptr<std::byte> peers_pool)
      : End(std::move(end)), pool_(std::move(peers_pool)) {}

  [[nodiscard]] const Call* peek_call() {
    if (header().sequence.load(std::memory_order_acquire) == done_.messages + 1) return &header().call;
    keeps_up();
    return nullptr;
  }
  // Records that the receiver is not lagging: it has had to wait, or has answered with a small message.
  void keeps_up() { kept_up_at_ = done_.messages; }

  // The next message's payload. Call it only after peek_call() has returned that message's call.
  [[gnu::always_inline]] const std::byte* payload() {
    const Header& line = header();
    return line.bytes <= kZeroCopyThreshold ? place(line.bytes) : find_large(line);
  }
  Message peek() {
    return peek_call() ? Message{&header().call, payload(), header().bytes == kZeroCopy} : Message{};
  }

  void release() {
    done_ = next_;
    // Only a receiver that lags may fetch ahead: any other would take lines that the sender has yet to write.
    if (done_.messages - kept_up_at_ > kLagging) __builtin_prefetch(&header(1));
    if (!std::exchange(reading_senders_memory_, false) &&
        done_.messages - credited_.messages < kCreditBatch && done_.bytes - credited_.bytes < ring_bytes_ / 8)
      return;
    credited_ = done_;
    control_->released.store(done_, std::memory_order_release);
    other_end_->ring();
  }

 private:
  // A receiver lags after this many messages with no keeps_up().
  static constexpr std::uint32_t kLagging = 16;

  const std::byte* find_large(const Header& line) {
    peer_heap_.consider(heap_offer());
    if (line.bytes < kPooled) return place(line.bytes);
    reading_senders_memory_ = true;
    if (line.bytes == kPooled) {
      PooledPayload payload{};
      std::memcpy(&payload, line.payload.data(), sizeof payload);
      place(payload.bytes);
      return pool_.get() + payload.offset;
    }
    std::uint64_t offset = 0;
    std::memcpy(&offset, place(sizeof offset), sizeof offset);
    return peer_heap_.at(offset);
  }

  std::shared_ptr<std::byte> pool_;
  Progress credited_;
  std::uint32_t kept_up_at_ = 0;
  bool reading_senders_memory_ = false;
  PeerHeap peer_heap_;
};

}  // namespace tutti::shm
