#pragma once

#include "algorithms/direct/everyone.hpp"

namespace tutti::algorithms {

// The root sends each rank its block, and copies its own while those are on their way.
inline Schedule direct_scatter(Position at) {
  const auto [n, me, root, layout] = at;
  Builder plan(at, {.blocks = n});
  if (me == root) scatter_blocks(plan, at);
  plan.step(from(me == root ? input(me) : peer(root)), to(output()));
  return plan.done();
}

// Each rank sends the root its block, and the root copies its own while those are on their way.
inline Schedule direct_gather(Position at) {
  const auto [n, me, root, layout] = at;
  Builder plan(at, {.blocks = n});
  plan.step(from(input()), to(me == root ? output(me) : peer(root)));
  if (me == root) gather_blocks(plan, at);
  return plan.done();
}

}  // namespace tutti::algorithms
