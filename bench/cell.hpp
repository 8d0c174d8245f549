// One row of the benchmark: the call to measure, and what was found.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tutti/detail/core/call.hpp"

namespace tutti::bench {

// The algorithm of a cell that leaves the choice to the environment.
inline constexpr const char* kAlgorithmSetting = "TUTTI_ALGO";

struct Cell {
  Call call;
  int ranks = 1;
  bool in_place = false;
  std::string algorithm = "auto";

  // The size of `count` elements.
  [[nodiscard]] std::size_t block_bytes() const { return call.count * size_of(call.type); }
  // The larger of the two buffers, which is what nccl-tests calls the size.
  [[nodiscard]] std::size_t bytes() const;
};

// The blocks in the larger buffer.
int blocks_of(Kind kind, int ranks);
// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
double bus_factor(Kind kind, int ranks);

// The nearest-rank percentile: the least sample that `percent` of the samples do not exceed.
double percentile(std::span<const double> samples, int percent);

// Times are in seconds, and each is the slowest rank's.
struct Result {
  Cell cell;
  std::string algorithm_used;
  std::string transport;
  std::uint64_t calls_per_batch = 0;
  std::vector<double> batch_means;  // the mean time of each batch of calls made back to back
  std::vector<double> samples;      // the times of single calls, each after a barrier
  std::uint64_t wrong = 0;          // the number of wrong elements, over all ranks

  [[nodiscard]] double seconds() const { return percentile(batch_means, 50); }
  // The algorithm bandwidth, in 10^9 bytes a second.
  [[nodiscard]] double algbw() const { return static_cast<double>(cell.bytes()) / seconds() / 1e9; }
  [[nodiscard]] double busbw() const { return algbw() * bus_factor(cell.call.kind, cell.ranks); }
};

}  // namespace tutti::bench
