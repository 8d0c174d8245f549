#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// Each block leaves its owner and goes round the ring, and every rank keeps a copy as it passes.
inline Schedule ring_all_gather(Position at) {
  const auto [n, me, root, layout] = at;
  const Place prev = peer(me - 1);
  const Place next = peer(me + 1);
  Builder plan(at, {.blocks = n});
  plan.step(from(input()), to(output(me), next));
  plan.repeat(n - 2, from(prev), to(output(me - 1 - i), next));
  plan.step(from(prev), to(output(me + 1)));
  return plan.done();
}

// Each block starts just past its owner and goes round the ring, and every rank adds to it as it passes.
inline Schedule ring_reduce_scatter(Position at) {
  const auto [n, me, root, layout] = at;
  const Place prev = peer(me - 1);
  const Place next = peer(me + 1);
  Builder plan(at, {.blocks = n});
  plan.step(from(input(me - 1)), to(next));
  plan.repeat(n - 2, from(prev, input(me - 2 - i)), to(next));
  plan.finish(from(prev, input(me)), to(output()));
  return plan.done();
}

}  // namespace tutti::algorithms
