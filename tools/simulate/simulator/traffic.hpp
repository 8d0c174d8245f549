// The messages of one tile in all ranks' schedules, with everything else left out.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "algorithms/catalogue.hpp"

namespace tutti::tools {

inline constexpr std::int64_t kMostMessages = 1 << 22;

struct Traffic {
  struct Fifo {
    int from;
    int to;
  };
  // One repeat of a step.
  struct Move {
    int first_end;
    int receives;
    int sends;
    int width;
  };
  struct Lane {
    int rank;
    int first_move;
    int moves;
    int after;  // an index among all ranks' lanes
    int stripe;
  };

  std::vector<Fifo> fifos;
  std::vector<int> ends;  // the FIFOs that each move reads, then those that it writes
  std::vector<Move> moves;
  std::vector<Lane> lanes;
  std::int64_t messages = 0;         // of one tile
  int stripes = 1;                   // see Schedule::stripes
  bool waits_for_each_tile = false;  // no rank starts a tile before all have had their part in the one before

  [[nodiscard]] std::span<const int> read_by(const Move& move) const {
    return std::span(ends).subspan(move.first_end, move.receives);
  }
  [[nodiscard]] std::span<const int> written_by(const Move& move) const {
    return std::span(ends).subspan(move.first_end + move.receives, move.sends);
  }
};

// Throws tuttiInvalidArgument as soon as there are more than kMostMessages.
Traffic traffic_of(const Algorithm& algorithm, const Layout& layout, int root);

}  // namespace tutti::tools
