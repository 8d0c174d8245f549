#pragma once

#include "algorithms/direct/everyone.hpp"

namespace tutti::algorithms {

// Every rank sends each block to its owner. All are sent before any arrives, so the output may be the
// same buffer.
inline Schedule direct_all_to_all(Position at) {
  Builder plan(at, {.blocks = at.ranks});
  scatter_blocks(plan, at);
  plan.step(from(input(at.rank)), to(output(at.rank)));
  gather_blocks(plan, at);
  return plan.done();
}

}  // namespace tutti::algorithms
