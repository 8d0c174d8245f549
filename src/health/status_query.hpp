// The roll call. A rank that has waited a while asks all ranks for their standing, and so learns who is late,
// who is stopped, and who waits for whom. A job that keeps moving never calls it.
#pragma once

#include <mutex>
#include <string>

#include "src/health/status_table.hpp"
#include "src/settings/wait_timer.hpp"

namespace tutti {

// Safe from any thread.
class StatusQuery {
 public:
  StatusQuery(const StatusTable& table, int rank);

  // Posts this rank's standing, if a roll has been called since it last did.
  void answer();
  void post_totals(const CallTotals& totals);
  void vote(const ShrinkVote& ballot);
  [[nodiscard]] ShrinkVote ballot() const;

  // For each look at a wait. Calls the roll when that is due, and throws as WaitTimer does.
  void wait(const Settings& settings, WaitTimer& timer, const Call& call, int peer, bool on_gpu);

  struct Wait {
    WaitEdge stall;
    int awaited;
    bool elsewhere;
    bool blocks;  // one of the program's threads
  };
  // For each look at a wait anywhere in the process. A standing has room for one, and false means that it has
  // another.
  bool tell(const Wait& wait);
  // As deadlock.hpp describes. To confirm takes two looks, since the call is tried again between them.
  void vouch(std::uint64_t circle);
  void confirm(std::uint64_t circle);

 private:
  using Clock = WaitTimer::Clock;

  void post();
  void volunteer(Seconds waited);
  [[nodiscard]] std::string latecomers(const Call& call, int peer, bool on_gpu) const;

  const StatusTable& table_;
  const int rank_;

  mutable std::mutex mutex_;
  RankStatus status_;
  std::uint32_t roll_before_ = 0;
  Clock::time_point answered_at_;
  Clock::time_point posted_at_;
  Clock::time_point volunteered_at_;
  // Of the standing's stall.
  Clock::time_point first_told_at_;
  Clock::time_point last_told_at_;
  int weight_ = 0;
  std::uint64_t to_confirm_ = 0;
};

}  // namespace tutti
