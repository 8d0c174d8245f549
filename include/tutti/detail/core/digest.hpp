#pragma once

#include <cstdint>

namespace tutti {

// Adds a word to a running digest, quickly enough for every call, and alike on every host. Sequences that
// differ in one word always get different digests. It is no defence against a sequence chosen to collide.
constexpr std::uint64_t digest_with(std::uint64_t digest, std::uint64_t word) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const std::uint64_t product = (digest ^ word) * kGoldenRatio;
  return product ^ product >> 32;
}

}  // namespace tutti
