#pragma once

#include "transport/shm/fifo.hpp"
#include "tutti/detail/os/copy.hpp"

namespace tutti::shm {

// A link over shared memory. It is defined in a header, so that the fast path can inline its calls.
class SharedLink final : public Link {
 public:
  // Unless `zero_copy_links` is null, the link sends from the heap zero-copy. It then counts the links whose
  // receivers may still be reading this rank's buffers.
  SharedLink(SendingEnd sending, ReceivingEnd receiving, std::atomic<int>* zero_copy_links)
      : sending_(std::move(sending)), receiving_(std::move(receiving)), zero_copy_links_(zero_copy_links) {}

  [[nodiscard]] const char* name() const override { return "shm"; }
  std::byte* reserve(std::size_t bytes) override { return sending_.reserve(bytes); }
  bool commit(const Call& call) override {
    sending_.commit(call);
    receiving_.keeps_up();
    return flush();
  }
  bool commit_from(const Call& call, const std::byte* source, bool stable) override {
    std::byte* copy = nullptr;
    return commit_multicast(call, source, stable, copy);
  }
  bool commit_multicast(const Call& call, const std::byte* source, bool stable, std::byte*& copy) override {
    const std::span<std::byte> reserved = sending_.reserved();
    if (stable && try_zero_copy(call, source)) return false;
    if (!copy) {
      copy = reserved.size() >= kLeastToPool ? sending_.pool().take(reserved.size()) : nullptr;
      copy_out(copy ? copy : reserved.data(), source, reserved.size());
    }
    copy ? sending_.commit_pooled(call, copy) : sending_.commit(call);
    return flush();
  }
  bool flush() override {
    if (!zero_copy_pending_) return true;
    if (sending_.has_zero_copy_pending()) return false;
    zero_copy_pending_ = false;
    zero_copy_links_->fetch_sub(1, std::memory_order_relaxed);
    return true;
  }
  Message peek(const RecvTarget& /*target*/) override { return receiving_.peek(); }
  // The two halves of peek().
  [[nodiscard]] const Call* peek_call() { return receiving_.peek_call(); }
  const std::byte* payload() { return receiving_.payload(); }
  void release() override { receiving_.release(); }
  void add_waits(Waits& /*waits*/, bool /*receiving*/) override {}  // the peer rings the doorbell

 private:
  static constexpr std::size_t kLeastToPool = 512;

  bool try_zero_copy(const Call& call, const std::byte* source) {
    const std::size_t bytes = sending_.reserved().size();
    if (bytes <= kZeroCopyThreshold || !zero_copy_links_) return false;
    const std::optional<std::uint64_t> offset = zero_copy_offset(source, bytes, sending_.heap_offer());
    if (!offset) return false;
    if (!std::exchange(zero_copy_pending_, true)) zero_copy_links_->fetch_add(1, std::memory_order_relaxed);
    sending_.commit_zero_copy(call, *offset);
    return true;
  }

  SendingEnd sending_;
  ReceivingEnd receiving_;
  std::atomic<int>* zero_copy_links_;
  bool zero_copy_pending_ = false;
};

}  // namespace tutti::shm
