#pragma once

#include <algorithm>

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// The numbers below n that have `bit` set. They start at `bit`, and come in runs of that length.
constexpr Members with_bit(int bit, int n) {
  return width(n / (2 * bit) * bit + std::max(n % (2 * bit) - bit, 0), /*run=*/bit);
}

// Bruck's all-to-all. A block that must go d ranks ahead jumps 1, 2, 4, ... ranks, once for each bit set
// in d, and rests in scratch(d) wherever it lands. Blocks that make the same jump share a message.
inline Schedule tree_all_to_all(Position at) {
  const auto [n, me, root, layout] = at;
  Builder plan(at, {.blocks = n, .widest = n / 2});
  // Odd distances jump straight from the input; even ones wait for a later round.
  plan.step(from(input(me + 1)), to(peer(me + 1)), with_bit(1, n));
  plan.step(from(input(me + 2)), to(scratch(2)), width((n - 1) / 2, /*run=*/1));
  plan.step(from(input(me)), to(output(me)));
  for (int jump = 1; jump < n; jump *= 2) {
    if (jump > 1) plan.step(from(scratch(jump)), to(peer(me + jump)), with_bit(jump, n));
    plan.step(from(peer(me - jump)), to(scratch(jump)), with_bit(jump, n));
  }
  plan.repeat(n - 1, from(scratch(1 + i)), to(output(me - 1 - i)));
  return plan.done();
}

}  // namespace tutti::algorithms
