#pragma once

#include <vector>

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// Returns 1, 2, ..., n, where each number is half the next, rounded up. For 7 ranks that is 1, 2, 4, 7.
inline std::vector<int> doublings(int n) {
  std::vector<int> sizes{n};
  while (sizes.front() > 1) sizes.insert(sizes.begin(), (sizes.front() + 1) / 2);
  return sizes;
}

constexpr Shape bruck_shape(Position at) { return {.blocks = at.ranks, .widest = at.ranks / 2}; }

// Bruck's all-gather. A rank that holds the blocks from its own onwards doubles them by asking the rank
// whose blocks start where its own end.
inline void gather_by_doubling(Builder& plan, Position at, Place own) {
  const auto [n, me, root, layout] = at;
  const std::vector<int> sizes = doublings(n);
  plan.step(from(own), to(output(me), peer(me - 1)));
  plan.step(from(peer(me + 1)), to(output(me + 1)));
  for (std::size_t round = 2; round < sizes.size(); ++round) {
    const int held = sizes[round - 1];
    const Members gained = width(sizes[round] - held);
    plan.step(from(output(me)), to(peer(me - held)), gained);
    plan.step(from(peer(me + held)), to(output(me + held)), gained);
  }
}

// Bruck's all-gather in reverse. A rank holds partial sums of the blocks from its own onwards. In each round
// it gives away the far half, and adds what it is given to the near half.
inline void reduce_by_halving(Builder& plan, Position at, Place result) {
  const auto [n, me, root, layout] = at;
  const std::vector<int> sizes = doublings(n);
  for (std::size_t round = sizes.size() - 1; round > 0; --round) {
    const bool first = sizes[round] == n;
    const int kept = sizes[round - 1];
    const int given = sizes[round] - kept;
    const Place near = first ? input(me) : scratch(0);
    const Place far = first ? input(me + kept) : scratch(kept);
    plan.step(from(far), to(peer(me + kept)), width(given));
    // With an odd number of blocks, the middle one is not reduced in this round, but must be copied to
    // scratch.
    if (first && kept > given) plan.step(from(input(me + given)), to(scratch(given)));
    if (kept == 1) {
      plan.finish(from(peer(me - kept), near), to(result));
    } else {
      plan.step(from(peer(me - kept), near), to(scratch(0)), width(given));
    }
  }
}

inline Schedule tree_all_gather(Position at) {
  Builder plan(at, bruck_shape(at));
  gather_by_doubling(plan, at, input());
  return plan.done();
}

inline Schedule tree_reduce_scatter(Position at) {
  Builder plan(at, bruck_shape(at));
  reduce_by_halving(plan, at, output());
  return plan.done();
}

}  // namespace tutti::algorithms
