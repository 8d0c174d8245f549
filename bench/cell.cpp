#include "bench/cell.hpp"

#include <algorithm>

namespace tutti::bench {

std::size_t Cell::bytes() const { return block_bytes() * blocks_of(call.kind, ranks); }

int blocks_of(Kind kind, int ranks) { return input_per_rank(kind) || output_per_rank(kind) ? ranks : 1; }

double bus_factor(Kind kind, int ranks) {
  if (kind == Kind::broadcast || kind == Kind::reduce) return 1;
  return (kind == Kind::all_reduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

double percentile(std::span<const double> samples, int percent) {
  std::vector<double> sorted(samples.begin(), samples.end());
  std::sort(sorted.begin(), sorted.end());
  const std::size_t place = (sorted.size() * percent + 99) / 100;
  return sorted.at(std::max<std::size_t>(place, 1) - 1);
}

}  // namespace tutti::bench
