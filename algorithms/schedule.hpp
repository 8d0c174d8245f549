#pragma once

#include <span>
#include <vector>

#include "algorithms/step.hpp"

namespace tutti {

inline std::span<const Place> sources_of(const Step& step) { return {step.sources, step.source_count}; }
inline std::span<const Place> destinations_of(const Step& step) {
  return {step.destinations, step.destination_count};
}

// Calls visit(position) for each peer that the places name in that repeat, in the order of their messages.
template <typename Visit>
void for_peers(std::span<const Place> places, int repeat, int ranks, Visit visit) {
  for (const Place& place : places) {
    for (int k = 0; place.where == Where::peer && k < place.count; ++k) visit(place.at(repeat, k, ranks));
  }
}

// One rank's part in one collective, whatever the count and type.
struct Schedule {
  std::vector<Step> steps;
  std::vector<Lane> lanes;
  // The same on all ranks, since they fix the tiling:
  int blocks = 1;  // how many blocks the larger buffer is cut into
  int widest = 1;  // no message has more members, and scratch has at most kScratchSlots times as many blocks
  // Steps name peers, and the blocks of a buffer with one for each rank, by position. This has the rank at
  // each position, or is empty if positions are ranks. It too is the same on all ranks.
  std::vector<int> order{};

  [[nodiscard]] int rank_at(int position) const { return order.empty() ? position : order[position]; }
  // Where in its buffer the block lies that a step names so.
  [[nodiscard]] int block_at(Kind kind, Where buffer, int index) const {
    return order.empty() || !has_block_per_rank(kind, buffer) ? index : order[index];
  }
};

}  // namespace tutti
