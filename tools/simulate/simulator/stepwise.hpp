#pragma once

#include <cmath>

#include "tools/simulate/simulator/cluster.hpp"
#include "tools/simulate/simulator/traffic.hpp"

namespace tutti::tools {

// A block, cut into tiles. Bytes are not rounded, as the textbook's are not.
struct Pipeline {
  double block = 0;
  double tile = 1;

  [[nodiscard]] double tiles() const { return std::max(1.0, std::ceil(block / tile)); }
  [[nodiscard]] double length(double index) const { return std::min(tile, block - index * tile); }
};

// Follows every message of every tile, and returns the time at which the last rank is done.
double stepwise_seconds(const Traffic& traffic, const Cluster& cluster, Pipeline pipeline);

}  // namespace tutti::tools
