#pragma once

#include <vector>

#include "algorithms/step.hpp"

namespace tutti {

// One rank's part in one collective, whatever the count and type.
struct Schedule {
  std::vector<Step> steps;
  std::vector<Lane> lanes;
  // The same on all ranks, since they fix the tiling:
  int blocks = 1;  // how many blocks the larger buffer is cut into
  int widest = 1;  // no message has more members, and scratch has at most kScratchSlots times as many blocks
};

}  // namespace tutti
