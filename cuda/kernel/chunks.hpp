// Device code that loads and stores 16-byte chunks of a user's buffer, at any alignment. It touches no byte
// outside the chunk.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/device.hpp"

#ifdef __CUDACC__
#define TUTTI_UNROLL _Pragma("unroll")
#define TUTTI_NO_UNROLL _Pragma("unroll 1")
#else
#define TUTTI_UNROLL
#define TUTTI_NO_UNROLL
#endif

namespace tutti::cuda {

using Chunk = device::Bytes16;
inline constexpr std::uint32_t kChunkBytes = sizeof(Chunk);

TUTTI_DEVICE std::uint32_t skew_of(const std::byte* address, std::uint32_t unit) {
  return reinterpret_cast<std::uintptr_t>(address) % unit;
}
TUTTI_DEVICE std::uint64_t join(std::uint32_t low, std::uint32_t high) {
  return low | std::uint64_t{high} << 32;
}
TUTTI_DEVICE std::uint32_t upper_half(std::uint64_t word) { return static_cast<std::uint32_t>(word >> 32); }
// The word that starts `bytes` bytes, at most 4, into a pair of words.
TUTTI_DEVICE std::uint32_t window(std::uint32_t low, std::uint32_t high, std::uint32_t bytes) {
  return static_cast<std::uint32_t>(join(low, high) >> 8 * bytes);
}

// Any chunk is three aligned words and an "edge" of four bytes, of which `head` come before the words and
// the others after them.
TUTTI_DEVICE Chunk load_skewed(const std::byte* from) {
  const std::uint32_t skew = skew_of(from, 4);
  const std::uint32_t head = 4 - skew;
  const auto* bytes = device::global(reinterpret_cast<const std::uint8_t*>(from), kChunkBytes);
  const auto* words = reinterpret_cast<const std::uint32_t*>(bytes + head);
  std::uint32_t edge = 0;
  TUTTI_UNROLL
  for (std::uint32_t i = 0; i < 4; ++i) edge |= std::uint32_t{bytes[i < head ? i : i + 12]} << 8 * i;
  return {join(window(window(0, edge, head), words[0], skew), window(words[0], words[1], skew)),
          join(window(words[1], words[2], skew), window(words[2], window(edge, 0, head), skew))};
}

TUTTI_DEVICE void store_skewed(std::byte* to, Chunk chunk) {
  const std::uint32_t head = 4 - skew_of(to, 4);
  auto* bytes = device::global(reinterpret_cast<std::uint8_t*>(to), kChunkBytes);
  auto* words = reinterpret_cast<std::uint32_t*>(bytes + head);
  const auto first = static_cast<std::uint32_t>(chunk.low);
  const auto second = static_cast<std::uint32_t>(chunk.low >> 32);
  const auto third = static_cast<std::uint32_t>(chunk.high);
  const auto fourth = static_cast<std::uint32_t>(chunk.high >> 32);
  words[0] = window(first, second, head);
  words[1] = window(second, third, head);
  words[2] = window(third, fourth, head);
  if (head == 4) {
    words[-1] = first;
    return;
  }
  TUTTI_UNROLL
  for (std::uint32_t i = 0; i < 4; ++i)
    bytes[i < head ? i : i + 12] = static_cast<std::uint8_t>((i < head ? first : fourth) >> 8 * i);
}

// A chunk of which only the first `size` bytes may exist. The others read as zero.
TUTTI_DEVICE_OUTLINED Chunk load_up_to(const std::byte* from, std::uint32_t size) {
  if (size >= kChunkBytes) return skew_of(from, kChunkBytes) == 0 ? device::load16(from) : load_skewed(from);
  const auto* bytes = device::global(reinterpret_cast<const std::uint8_t*>(from), size);
  Chunk chunk{0, 0};
  TUTTI_UNROLL
  for (std::uint32_t i = 0; i < kChunkBytes; ++i) {
    const std::uint64_t byte = i < size ? bytes[i] : 0;
    (i < 8 ? chunk.low : chunk.high) |= byte << 8 * (i % 8);
  }
  return chunk;
}

TUTTI_DEVICE_OUTLINED void store_up_to(std::byte* to, std::uint32_t size, Chunk chunk) {
  if (size >= kChunkBytes)
    return skew_of(to, kChunkBytes) == 0 ? device::store16(to, chunk) : store_skewed(to, chunk);
  auto* bytes = device::global(reinterpret_cast<std::uint8_t*>(to), size);
  TUTTI_UNROLL
  for (std::uint32_t i = 0; i < kChunkBytes; ++i) {
    if (i < size) bytes[i] = static_cast<std::uint8_t>((i < 8 ? chunk.low : chunk.high) >> 8 * (i % 8));
  }
}

}  // namespace tutti::cuda
