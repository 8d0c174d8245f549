#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// The root sends first the block that has farthest to go. A rank passes blocks on until its own comes.
inline Schedule ring_scatter(Position at) {
  const auto [n, me, root, layout] = at;
  const Place prev = peer(me - 1);
  const Place next = peer(me + 1);
  Builder plan(at, {.blocks = n});
  if (me == root) {
    plan.repeat(n - 1, from(input(me - 1 - i)), to(next));
    plan.step(from(input(me)), to(output()));
  } else {
    plan.repeat(n - 1 - past_root(at), from(prev), to(next));
    plan.step(from(prev), to(output()));
  }
  return plan.done();
}

// A rank sends its own block, then passes on those of the ranks behind it. The nearest arrives first.
inline Schedule ring_gather(Position at) {
  const auto [n, me, root, layout] = at;
  const Place prev = peer(me - 1);
  const Place next = peer(me + 1);
  Builder plan(at, {.blocks = n});
  if (me == root) {
    plan.step(from(input()), to(output(me)));
    plan.repeat(n - 1, from(prev), to(output(me - 1 - i)));
  } else {
    plan.step(from(input()), to(next));
    plan.repeat(past_root(at) - 1, from(prev), to(next));
  }
  return plan.done();
}

}  // namespace tutti::algorithms
