#pragma once

#include "algorithms/direct/everyone.hpp"

namespace tutti::algorithms {

// Every rank sends its block to everyone.
inline Schedule direct_all_gather(Position at) {
  Builder plan(at, {.blocks = at.ranks});
  plan.step(from(input()), to(others(at), output(at.rank)));
  gather_blocks(plan, at);
  return plan.done();
}

// Every rank sends each block to its owner, which sums them in one go.
inline Schedule direct_reduce_scatter(Position at) {
  Builder plan(at, {.blocks = at.ranks});
  scatter_blocks(plan, at);
  plan.finish(in_rank_order(at, input(at.rank)), to(output()));
  return plan.done();
}

}  // namespace tutti::algorithms
