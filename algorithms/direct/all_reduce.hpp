#pragma once

#include "algorithms/direct/everyone.hpp"

namespace tutti::algorithms {

// Every rank sends everything to everyone, and sums it all itself: the fewest hops and the most bytes.
inline Schedule one_shot_all_reduce(Position at) {
  Builder plan(at);
  plan.step(from(input()), to(others(at)));
  plan.finish(in_rank_order(at, input()), to(output()));
  return plan.done();
}

// Every rank sums one block and sends the result to everyone: a reduce-scatter, then an all-gather.
inline Schedule two_shot_all_reduce(Position at) {
  const auto [n, me, root, layout] = at;
  Builder plan(at, {.blocks = n});
  scatter_blocks(plan, at);
  plan.finish(in_rank_order(at, input(me)), to(output(me), others(at)));
  gather_blocks(plan, at);
  return plan.done();
}

}  // namespace tutti::algorithms
