// Inputs whose result is the same under any order of reduction, and that result, worked out without Tutti.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tutti/detail/core/call.hpp"

namespace tutti::bench {

// One element of `type` that holds `value`, in the low bytes.
std::uint64_t encode(DataType type, double value);
// What `rank` passes as its scalar for premul_sum.
inline double premultiplier(int rank) { return rank % 2 == 0 ? 2 : 1; }

// Each span is a rank's whole buffer. Different seeds give different data.
class Pattern {
 public:
  Pattern(const Call& call, int ranks, std::uint64_t seed);

  void write_input(int rank, std::span<std::byte> input) const;
  // Makes every element differ from the one expected there.
  void poison(int rank, std::span<std::byte> output) const;
  [[nodiscard]] std::uint64_t count_wrong(int rank, std::span<const std::byte> output) const;

 private:
  using Period = std::vector<std::byte>;  // a block repeats this over and over

  [[nodiscard]] std::uint64_t noise(int rank, int block, std::uint64_t index) const;
  [[nodiscard]] double operand(int rank, int block, std::uint64_t index) const;
  [[nodiscard]] double reduced(int block, std::uint64_t index) const;
  [[nodiscard]] Period input_period(int rank, int block) const;
  [[nodiscard]] Period output_period(int rank, int block) const;

  Call call_;
  int ranks_;
  std::uint64_t seed_;
};

}  // namespace tutti::bench
