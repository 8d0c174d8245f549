// The roll call. A rank that has waited a while asks all ranks for their standing, and so learns who is late,
// who is stopped, and whether ranks wait for each other in a circle. A job that keeps moving never calls it.
#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "src/communicator/board.hpp"
#include "src/communicator/patience.hpp"

namespace tutti {

// Safe from any thread.
class Roll {
 public:
  Roll(const Board& board, int rank);

  // Posts this rank's standing, if a roll has been called since it last did.
  void answer();
  void vote(const Ballot& ballot);
  [[nodiscard]] Ballot ballot() const;

  // For each look at a wait. Calls the roll when that is due, and throws as Patience does.
  void wait(const Settings& settings, Patience& patience, const Call& call, int peer, bool on_gpu);

  // For each look at a wait during which this rank can make no other call. Throws if the wait is part of a
  // circle. `has_matched` says whether this rank has begun its side of another's call.
  void look_for_deadlock(const Call& call, int peer, const std::function<bool(const Party&)>& has_matched);

 private:
  using Clock = Patience::Clock;

  void post();
  [[nodiscard]] std::string latecomers(const Call& call, int peer, bool on_gpu) const;

  const Board& board_;
  const int rank_;

  mutable std::mutex mutex_;
  Standing standing_;
  std::uint32_t roll_before_ = 0;
  Clock::time_point answered_at_;
  Clock::time_point stalled_at_;
};

}  // namespace tutti
