// The building blocks of the direct algorithms. Each rank starts with its own neighbour, so that the ranks do
// not all crowd the same peer, and receives in the order in which the messages were sent.
#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

constexpr Place others(Position at) { return peers(at.rank + 1, at.ranks - 1); }

// The sources of a reduction in rank order: a message from each peer, and `mine` in this rank's place.
constexpr Sources in_rank_order(Position at, Place mine) {
  return from(peers(0, at.rank), mine, peers(at.rank + 1, at.ranks - 1 - at.rank));
}

// Sends each peer the input block that has its number.
inline void scatter_blocks(Builder& plan, Position at) {
  plan.repeat(at.ranks - 1, from(input(at.rank + 1 + i)), to(peer(at.rank + 1 + i)));
}

// Receives from each peer the output block that has its number.
inline void gather_blocks(Builder& plan, Position at) {
  plan.repeat(at.ranks - 1, from(peer(at.rank - 1 - i)), to(output(at.rank - 1 - i)));
}

}  // namespace tutti::algorithms
