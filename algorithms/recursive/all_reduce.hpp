#pragma once

#include <bit>

#include "algorithms/tree/all_gather_reduce_scatter.hpp"

namespace tutti::algorithms {

// In each round two ranks exchange their whole sums, and the distance between partners doubles. The lower
// rank's sum comes first, so that both get the same bits. Ranks beyond a power of two sit the rounds out:
// each gives its input to its neighbour, and gets the result back.
inline Schedule recursive_doubling_all_reduce(Position at) {
  const auto [n, me, root, layout] = at;
  const auto players = static_cast<int>(std::bit_floor<unsigned>(n));
  const int pairs = n - players;
  Builder plan(at);
  if (me < 2 * pairs && me % 2 == 1) {
    plan.step(from(input()), to(peer(me - 1)));
    plan.step(from(peer(me - 1)), to(output()));
    return plan.done();
  }
  const int own = me < 2 * pairs ? me / 2 : me - pairs;
  const auto partner = [&](int distance) {
    const int player = own ^ distance;
    return peer(player < pairs ? 2 * player : player + pairs);
  };
  const Place neighbour = own < pairs ? peer(me + 1) : nowhere;
  Place sum = own < pairs ? scratch(0) : input();
  plan.step(from(input(), neighbour), to(partner(1), own < pairs ? sum : nowhere));
  for (int distance = 1; distance < players; distance *= 2) {
    const Sources sums = (own & distance) == 0 ? from(sum, partner(distance)) : from(partner(distance), sum);
    sum = scratch(0);
    2 * distance < players ? plan.step(sums, to(partner(2 * distance), sum))
                           : plan.finish(sums, to(neighbour, output()));
  }
  return plan.done();
}

// Halving and then doubling: Bruck's reduce-scatter, and then his all-gather. It sends as few bytes as the
// ring, in 2 log n rounds, for any number of ranks.
inline Schedule halving_doubling_all_reduce(Position at) {
  Builder plan(at, bruck_shape(at));
  // A partial sum does not say whether its block is one of the short ones, so the last goes to scratch too.
  reduce_by_halving(plan, at, scratch(0));
  gather_by_doubling(plan, at, scratch(0));
  return plan.done();
}

}  // namespace tutti::algorithms
