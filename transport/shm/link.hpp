#pragma once

#include "transport/shm/fifo.hpp"
#include "tutti/detail/os/copy.hpp"

namespace tutti::shm {

// A link over shared memory. It is defined in a header, so that the fast path can inline its calls.
class SharedLink final : public Link {
 public:
  // Unless `lent` is null, the link sends from the heap zero-copy. `lent` then counts the links whose
  // receivers may still be reading this rank's buffers.
  SharedLink(SendingEnd sending, ReceivingEnd receiving, std::atomic<int>* lent)
      : sending_(std::move(sending)), receiving_(std::move(receiving)), lent_(lent) {}

  [[nodiscard]] const char* name() const override { return "shm"; }
  std::byte* reserve(std::size_t bytes) override { return sending_.reserve(bytes); }
  bool commit(const Call& call) override {
    sending_.commit(call);
    receiving_.keeps_up();
    return flush();
  }
  bool commit_from(const Call& call, const std::byte* source, bool steady) override {
    std::byte* copy = nullptr;
    return commit_multicast(call, source, steady, copy);
  }
  bool commit_multicast(const Call& call, const std::byte* source, bool steady, std::byte*& copy) override {
    const std::span<std::byte> room = sending_.room();
    if (steady && lend(call, source)) return false;
    if (!copy) {
      copy = room.size() >= kLeastToPool ? sending_.pool().take(room.size()) : nullptr;
      copy_out(copy ? copy : room.data(), source, room.size());
    }
    copy ? sending_.commit_pooled(call, copy) : sending_.commit(call);
    return flush();
  }
  bool flush() override {
    if (!lending_) return true;
    if (sending_.has_loans()) return false;
    lending_ = false;
    lent_->fetch_sub(1, std::memory_order_relaxed);
    return true;
  }
  Message peek(const RecvTarget& /*target*/) override { return receiving_.peek(); }
  // The two halves of peek().
  [[nodiscard]] const Call* stamp() { return receiving_.stamp(); }
  const std::byte* payload() { return receiving_.payload(); }
  void release() override { receiving_.release(); }
  void add_waits(Waits& /*waits*/, bool /*receiving*/) override {}  // the peer rings the doorbell

 private:
  static constexpr std::size_t kLeastToPool = 512;

  bool lend(const Call& call, const std::byte* source) {
    const std::size_t bytes = sending_.room().size();
    if (bytes <= kZeroCopyThreshold || !lent_) return false;
    const std::optional<std::uint64_t> offset = zero_copy_offset(source, bytes, sending_.heap_offer());
    if (!offset) return false;
    if (!std::exchange(lending_, true)) lent_->fetch_add(1, std::memory_order_relaxed);
    sending_.lend(call, *offset);
    return true;
  }

  SendingEnd sending_;
  ReceivingEnd receiving_;
  std::atomic<int>* lent_;
  bool lending_ = false;
};

}  // namespace tutti::shm
