#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// Each rank sends one message with a block for every other rank. Each hop takes off the first block and
// forwards the rest. All input is read before any block arrives, so the output may be the same buffer.
inline Schedule ring_all_to_all(Position at) {
  const auto [n, me, root, layout] = at;
  const Place prev = peer(me - 1);
  const Place next = peer(me + 1);
  Builder plan(at, {.blocks = n, .widest = n - 1});
  plan.step(from(input(me + 1)), to(next), width(n - 1));
  plan.step(from(input(me)), to(output(me)));
  for (int hop = 1; hop < n - 1; ++hop) {
    plan.step(from(prev), to(scratch(0)), width(n - hop));
    plan.step(from(scratch(1)), to(next), width(n - hop - 1));
    plan.step(from(scratch(0)), to(output(me - hop)));
  }
  plan.step(from(prev), to(output(me + 1)));
  return plan.done();
}

}  // namespace tutti::algorithms
