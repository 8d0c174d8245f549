#pragma once

#include <algorithm>

#include "src/board/board.hpp"
#include "src/settings/patience.hpp"

namespace tutti {

// What went wrong here may be the effect of a failure on another host, and that news is then on its way.
inline constexpr Seconds kNewsDelay{0.6};

// The wait for such news after the link to a peer was lost. If the peer does not answer the roll either, its
// host may be cut off, and the grapevine takes longer to find that than a link does.
class Inquest {
 public:
  Inquest(const Board& board, int peer) : board_(&board), peer_(peer), roll_(board.roll() + 1) {
    board.call_roll(roll_);
  }

  [[nodiscard]] int peer() const { return peer_; }
  // Whether the peer is to blame, if no failure has been heard of by now.
  [[nodiscard]] bool is_over(const Settings& settings) const {
    const Seconds waited = patience_.waited();
    const Seconds longest = std::min(Seconds(26), settings.timeout.value_or(Seconds::max()));
    const bool answered = board_->standing(peer_).roll >= roll_;
    return board_->presence(peer_) == Presence::left ||
           (waited > kNewsDelay && (answered || waited > longest));
  }

 private:
  const Board* board_;
  int peer_;
  std::uint32_t roll_;
  Patience patience_;
};

}  // namespace tutti
