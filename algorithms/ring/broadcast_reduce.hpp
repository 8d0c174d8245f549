#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// A chain that starts at the root. Tiles follow each other down it, so all links are busy at once.
inline Schedule ring_broadcast(Position at) {
  const auto [n, me, root, layout] = at;
  const bool last = past_root(at) == n - 1;
  Builder plan(at);
  plan.step(from(me == root ? input() : peer(me - 1)), to(output(), last ? nowhere : peer(me + 1)));
  return plan.done();
}

// A chain that ends at the root. Each rank adds its input to the sum that passes through.
inline Schedule ring_reduce(Position at) {
  const auto [n, me, root, layout] = at;
  const Place prev = past_root(at) == 1 ? nowhere : peer(me - 1);
  Builder plan(at);
  if (me == root) {
    plan.finish(from(prev, input()), to(output()));
  } else {
    plan.step(from(prev, input()), to(peer(me + 1)));
  }
  return plan.done();
}

}  // namespace tutti::algorithms
