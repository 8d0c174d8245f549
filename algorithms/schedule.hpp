#pragma once

#include <algorithm>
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

// True if no repeat of a step writes a block that another repeat reads, even in a call in place.
inline bool keeps_blocks_apart(const Step& step) {
  for (const Place& from : sources_of(step)) {
    for (const Place& to : destinations_of(step)) {
      const bool may_overlap = from.where != Where::peer && to.where != Where::peer &&
                               (from.where == Where::scratch) == (to.where == Where::scratch);
      if (may_overlap && (from.index != to.index || from.stride != to.stride)) return false;
    }
  }
  return true;
}

// True if a step only sends or only receives, and each repeat has blocks and a peer of its own. An executor
// may then wait for all those peers first, and run the repeats together; the verifier proves that this ends.
inline bool has_independent_repeats(const Step& step) {
  const auto changes = [](const Place& place) { return place.stride != 0 && place.count == 1; };
  const auto peers_in = [](std::span<const Place> places) {
    return std::ranges::count(places, Where::peer, &Place::where);
  };
  return step.repeats > 1 && step.width == 1 && std::ranges::all_of(sources_of(step), changes) &&
         std::ranges::all_of(destinations_of(step), changes) &&
         peers_in(sources_of(step)) + peers_in(destinations_of(step)) <= 1 && keeps_blocks_apart(step);
}

inline constexpr int kMostStripes = kPairChannel;  // each takes one of the collectives' channels

// One rank's part in one collective, whatever the count and type.
struct Schedule {
  std::vector<Step> steps;
  std::vector<Lane> lanes;
  // `blocks` and `widest` are the same on all ranks, since they fix the tiling.
  int blocks = 1;  // how many blocks the larger buffer is cut into
  int widest = 1;  // no message has more members, and scratch has at most kScratchSlots times as many blocks
  // Steps name peers, and the blocks of a buffer with one for each rank, by position. `order` has the rank at
  // each position, or is empty if positions are ranks. It is the same on all ranks.
  std::vector<int> order{};
  // If not 0, inputs are first reduced in groups of at most this many, and one reduction of the groups' sums
  // gives the result. So a result is rounded at most twice, and only once if this is the number of ranks.
  int group = 0;
  // How many tiles the host executor has under way at once, so that one is sent while another is awaited.
  // Stripe s runs the only lane on channel s, for every `stripes`-th tile, with scratch of its own. So each
  // is a run of the schedule as it was verified. It is the same on all ranks. A GPU has its own stripes.
  int stripes = 1;

  [[nodiscard]] int rank_at(int position) const { return order.empty() ? position : order[position]; }
  // The index in `buffer` of the block that a step calls `index`.
  [[nodiscard]] int block_at(Kind kind, Where buffer, int index) const {
    return order.empty() || !has_block_per_rank(kind, buffer) ? index : order[index];
  }
};

}  // namespace tutti
