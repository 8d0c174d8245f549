#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "tutti/detail/core/call.hpp"

namespace tutti::shm {

// How far one end of a FIFO has come. Both counts wrap.
struct alignas(8) Progress {
  std::uint32_t messages = 0;
  std::uint32_t bytes = 0;
};

// Rounds a length up, so that no two payloads share a cache line.
constexpr std::uint32_t padded(std::size_t bytes) { return (bytes + 63) & ~63U; }

// True if the receiver has released `message`. It then resets `message`, so that later calls leave the
// receiver's cache line alone.
inline bool has_released(const std::atomic<Progress>& released, std::optional<std::uint32_t>& message) {
  if (message && !precedes(released.load(std::memory_order_acquire).messages, *message)) message.reset();
  return !message;
}

}  // namespace tutti::shm
