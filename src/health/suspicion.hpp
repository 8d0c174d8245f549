#pragma once

#include <algorithm>

#include "src/health/status_table.hpp"
#include "src/settings/wait_timer.hpp"

namespace tutti {

// What went wrong here may be the effect of a failure on another host, and that news is then on its way.
inline constexpr Seconds kNewsDelay{0.6};

// The wait for such news after the link to a peer was lost. If the peer does not answer the roll either, its
// host may be cut off, and the grapevine takes longer to find that than a link does.
class FailureSuspicion {
 public:
  FailureSuspicion(const StatusTable& table, int peer)
      : table_(&table), peer_(peer), roll_(table.roll() + 1) {
    table.call_roll(roll_);
  }

  [[nodiscard]] int peer() const { return peer_; }
  // Whether the peer is to blame, if no failure has been heard of by now.
  [[nodiscard]] bool is_over(const Settings& settings) const {
    const Seconds waited = timer_.waited();
    const Seconds longest = std::min(Seconds(26), settings.timeout.value_or(Seconds::max()));
    const bool answered = table_->status(peer_).roll >= roll_;
    return table_->state(peer_) == RankState::left || (waited > kNewsDelay && (answered || waited > longest));
  }

 private:
  const StatusTable* table_;
  int peer_;
  std::uint32_t roll_;
  WaitTimer timer_;
};

}  // namespace tutti
