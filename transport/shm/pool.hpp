// A rank's buffer pool for payloads, shared by all its FIFOs, which then carry only offsets. A payload for
// several peers is written once, and a few slots are used over and over, where a ring for each peer would
// outgrow the cache.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "transport/shm/progress.hpp"

namespace tutti::shm {

class Pool {
 public:
  // A pool has twice the slots of a FIFO. The payloads in a slot are freed together.
  static constexpr std::size_t kSlots = 16;

  Pool(std::shared_ptr<std::byte> memory, std::size_t slot_bytes)
      : memory_(std::move(memory)), slot_bytes_(slot_bytes), used_(slot_bytes) {}

  // Adds a FIFO that reads from the pool, and returns its index for hold().
  std::size_t add_reader(const std::atomic<Progress>& released) {
    readers_.push_back({&released});
    return readers_.size() - 1;
  }

  // Allocates memory for a payload. Returns null while slow readers hold all the slots.
  std::byte* take(std::size_t bytes) {
    if (used_ + bytes > slot_bytes_) {
      // The lowest free slot is the likeliest to be in a cache.
      std::size_t slot = 0;
      while (slot < kSlots && !is_free(slot)) ++slot;
      if (slot == kSlots) return nullptr;
      slot_ = slot;
      used_ = 0;
    }
    std::byte* payload = memory_.get() + slot_ * slot_bytes_ + used_;
    used_ += padded(bytes);
    return payload;
  }

  // Keeps the payload last taken until the reader has released `message`. Returns the payload's offset.
  std::uint32_t hold(const std::byte* payload, std::size_t reader, std::uint32_t message) {
    readers_[reader].last_in[slot_] = message;
    return static_cast<std::uint32_t>(payload - memory_.get());
  }

 private:
  struct Reader {
    const std::atomic<Progress>* released;
    std::array<std::optional<std::uint32_t>, kSlots> last_in{};
  };

  bool is_free(std::size_t slot) {
    for (Reader& reader : readers_) {
      if (!has_released(*reader.released, reader.last_in[slot])) return false;
    }
    return true;
  }

  std::shared_ptr<std::byte> memory_;
  std::size_t slot_bytes_;
  std::size_t slot_ = 0;
  std::size_t used_;
  std::vector<Reader> readers_;
};

}  // namespace tutti::shm
