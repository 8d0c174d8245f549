#pragma once

#include <algorithm>
#include <bit>

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

// A rank's part of a binomial tree: itself and the `size - 1` ranks that follow it. Its children lie
// 1, 2, 4, ... ranks ahead, and each heads the ranks up to the next.
struct Subtree {
  Place parent;
  int size;

  [[nodiscard]] int farthest_child() const { return static_cast<int>(std::bit_floor(size - 1U)); }
  [[nodiscard]] Members under(int child) const { return width(std::min(child, size - child)); }
};

constexpr Subtree binomial_tree(Position at) {
  const int node = past_root(at);
  if (node == 0) return {nowhere, at.ranks};
  const int lowest_bit = node & -node;
  return {peer(at.rank - lowest_bit), std::min(lowest_bit, at.ranks - node)};
}

// A rank gets its whole subtree's blocks in one message, and hands each child its share.
inline Schedule tree_scatter(Position at) {
  const auto [n, me, root, layout] = at;
  const Subtree tree = binomial_tree(at);
  Builder plan(at, {.blocks = n, .widest = n / 2});
  if (tree.size == 1) {
    plan.step(from(tree.parent), to(output()));
    return plan.done();
  }
  if (me != root) plan.step(from(tree.parent), to(scratch(0)), width(tree.size));
  for (int child = tree.farthest_child(); child > 0; child /= 2) {
    plan.step(from(me == root ? input(me + child) : scratch(child)), to(peer(me + child)), tree.under(child));
  }
  plan.step(from(me == root ? input(me) : scratch(0)), to(output()));
  return plan.done();
}

// The tree scatter in reverse: a rank gathers its subtree's blocks, and sends them up in one message.
inline Schedule tree_gather(Position at) {
  const auto [n, me, root, layout] = at;
  const Subtree tree = binomial_tree(at);
  Builder plan(at, {.blocks = n, .widest = n / 2});
  if (tree.size == 1) {
    plan.step(from(input()), to(tree.parent));
    return plan.done();
  }
  plan.step(from(input()), to(me == root ? output(me) : scratch(0)));
  for (int child = 1; child < tree.size; child *= 2) {
    plan.step(from(peer(me + child)), to(me == root ? output(me + child) : scratch(child)),
              tree.under(child));
  }
  if (me != root) plan.step(from(scratch(0)), to(tree.parent), width(tree.size));
  return plan.done();
}

}  // namespace tutti::algorithms
