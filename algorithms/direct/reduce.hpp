#pragma once

#include "algorithms/direct/everyone.hpp"

namespace tutti::algorithms {

// Every rank sends everything to the root, which sums it all.
inline Schedule one_shot_reduce(Position at) {
  Builder plan(at);
  if (at.rank == at.root) {
    plan.finish(in_rank_order(at, input()), to(output()));
  } else {
    plan.step(from(input()), to(peer(at.root)));
  }
  return plan.done();
}

// Every rank sums one block and sends the result to the root: a reduce-scatter, then a gather.
inline Schedule two_shot_reduce(Position at) {
  const auto [n, me, root, layout] = at;
  Builder plan(at, {.blocks = n});
  scatter_blocks(plan, at);
  plan.finish(in_rank_order(at, input(me)), to(me == root ? output(me) : peer(root)));
  if (me == root) gather_blocks(plan, at);
  return plan.done();
}

}  // namespace tutti::algorithms
