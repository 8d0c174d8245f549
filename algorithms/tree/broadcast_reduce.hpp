#pragma once

#include "algorithms/tree/binary_tree.hpp"

namespace tutti::algorithms {

// Tiles flow down a binary tree, one behind the other.
inline Schedule tree_broadcast(Position at) {
  const auto [parent, left, right, below] = binary_tree(at);
  Builder plan(at);
  plan.step(from(at.rank == at.root ? input() : parent), to(output(), left, right, below));
  return plan.done();
}

// Tiles flow up a binary tree, and each rank adds its input to its children's sums.
inline Schedule tree_reduce(Position at) {
  const auto [parent, left, right, below] = binary_tree(at);
  Builder plan(at);
  if (at.rank == at.root) {
    plan.finish(from(input(), left, right, below), to(output()));
  } else {
    plan.step(from(input(), left, right, below), to(parent));
  }
  return plan.done();
}

}  // namespace tutti::algorithms
