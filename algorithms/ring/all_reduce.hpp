#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// Each block goes round the ring once being summed, then once more being copied.
inline Schedule ring_all_reduce(Position at) {
  const auto [n, me, root, layout] = at;
  const Place prev = peer(me - 1);
  const Place next = peer(me + 1);
  Builder plan(at, {.blocks = n});
  plan.step(from(input(me - 1)), to(next));
  plan.repeat(n - 2, from(prev, input(me - 2 - i)), to(next));
  plan.finish(from(prev, input(me)), to(output(me), next));
  plan.repeat(n - 2, from(prev), to(output(me - 1 - i), next));
  plan.step(from(prev), to(output(me + 1)));
  return plan.done();
}

}  // namespace tutti::algorithms
