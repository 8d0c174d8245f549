#pragma once

#include "algorithms/direct/everyone.hpp"

namespace tutti::algorithms {

// The root sends everything to everyone.
inline Schedule one_shot_broadcast(Position at) {
  Builder plan(at);
  if (at.rank == at.root) {
    plan.step(from(input()), to(others(at), output()));
  } else {
    plan.step(from(peer(at.root)), to(output()));
  }
  return plan.done();
}

// The root scatters the buffer over the other ranks, which all-gather it among themselves.
// So the root sends each byte only once.
inline Schedule two_shot_broadcast(Position at) {
  const auto [n, me, root, layout] = at;
  Builder plan(at, {.blocks = n - 1});
  if (me == root) {
    plan.repeat(n - 1, from(input(i)), to(peer(root + 1 + i), output(i)));
  } else {
    const int mine = past_root(at) - 1;
    const int later = n - 2 - mine;
    plan.step(from(peer(root)), to(peers(me + 1, later), peers(root + 1, mine), output(mine)));
    plan.repeat(mine, from(peer(root + 1 + i)), to(output(i)));
    plan.repeat(later, from(peer(me + 1 + i)), to(output(mine + 1 + i)));
  }
  return plan.done();
}

}  // namespace tutti::algorithms
