#pragma once

#include "algorithms/tree/binary_tree.hpp"

namespace tutti::algorithms {

// The double binary tree. Each half of the buffer is summed up a tree of its own and copied back down.
// A rank with children in one tree is a leaf in the other, which evens out the work. Up and down are
// separate lanes, so later tiles climb while earlier ones descend.
inline Schedule tree_all_reduce(Position at) {
  const Host middle = at.layout->host(at.layout->hosts() / 2);
  Builder plan(at, {.blocks = 2});
  for (const int half : {0, 1}) {
    const int top = half * (middle.first + middle.size / 2);
    const auto [parent, left, right, below] = binary_tree({at.ranks, at.rank, top, at.layout});
    const int up = plan.lane(half);
    if (at.rank == top) {
      plan.finish(from(input(half), left, right, below), to(output(half)));
      plan.lane(half, /*after=*/up);
      plan.step(from(output(half)), to(left, right, below));
    } else {
      plan.step(from(input(half), left, right, below), to(parent));
      plan.lane(half);
      plan.step(from(parent), to(output(half), left, right, below));
    }
  }
  return plan.done();
}

}  // namespace tutti::algorithms
