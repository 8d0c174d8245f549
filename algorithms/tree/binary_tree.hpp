#pragma once

#include <algorithm>

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// A rank's neighbours in a binary tree. The root has no parent and a leaf no children.
struct Relatives {
  Place parent;
  Place children;
};

// Ranks fill the tree level by level from the root, as in a heap. So the first half have children.
constexpr Relatives binary_tree(Position at) {
  const int node = past_root(at);
  const int first_child = 2 * node + 1;
  return {node == 0 ? nowhere : peer(at.root + (node - 1) / 2),
          peers(at.root + first_child, std::clamp(at.ranks - first_child, 0, 2))};
}

}  // namespace tutti::algorithms
