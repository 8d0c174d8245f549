#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// A rank's neighbours in a tree. Those that it lacks are `nowhere`.
struct TreeNeighbours {
  Place parent = nowhere;
  Place left = nowhere;
  Place right = nowhere;
  Place below = nowhere;  // for a host's leader, the top of the subtree of its host's other ranks
};

// Nodes fill a tree level by level, so the first half have children. `locate` gives a node's position.
template <typename Locate>
TreeNeighbours heap(int node, int nodes, Locate locate) {
  const auto neighbour = [&](int other) { return other < nodes ? peer(locate(other)) : nowhere; };
  return {node == 0 ? nowhere : neighbour((node - 1) / 2), neighbour(2 * node + 1), neighbour(2 * node + 2)};
}

// On one host the tree is a heap of the ranks. On several it is a heap of one leader from each host, and
// below each leader a heap of its host's other ranks. So only hosts - 1 edges go between hosts. Each leader
// has the same index in its host as the root has in its own.
inline TreeNeighbours binary_tree(Position at) {
  const Layout& layout = *at.layout;
  if (layout.hosts() == 1) return heap(past_root(at), at.ranks, [&](int node) { return at.root + node; });
  const int top = layout.host_at(at.root);
  const auto past_leader = [&](int index, int distance) {
    const Host host = layout.host(index);
    return host.first + (at.root - layout.host(top).first + distance) % host.size;
  };
  const int here = layout.host_at(at.rank);
  const int size = layout.host(here).size;
  const int distance = (at.rank - past_leader(here, 0) + size) % size;
  if (distance == 0) {
    TreeNeighbours leader = heap((here - top + layout.hosts()) % layout.hosts(), layout.hosts(),
                                 [&](int node) { return past_leader(top + node, 0); });
    if (size > 1) leader.below = peer(past_leader(here, 1));
    return leader;
  }
  TreeNeighbours other = heap(distance - 1, size - 1, [&](int node) { return past_leader(here, node + 1); });
  if (distance == 1) other.parent = peer(past_leader(here, 0));
  return other;
}

}  // namespace tutti::algorithms
