// Decides why a call does not move, for the host executor and for GPU kernels alike: a mismatch, a peer that
// has left, a lost link, a deadlock, or a rank that is only late. It has no clock or thread of its own.
#pragma once

#include "src/health/deadlock.hpp"
#include "src/settings/wait_timer.hpp"

namespace tutti {

// What an executor says about a call that it has just tried, and that cannot move.
struct Wait {
  Call call;
  int peer = 0;             // may be TUTTI_ANY_RANK
  std::uint64_t tries = 0;  // it grows each time the executor tries again and must still wait
  std::uint64_t serial = 0;
  bool on_gpu = false;
  bool over_network = false;       // the peer's last messages may come after the notice that it has left
  bool link_reports_exit = false;  // if the peer leaves, the link says so itself, after its data
  bool needs_peer = false;         // only a call of the peer's can end the wait, and no link that catches up
  bool overdue = false;            // its caller's own deadline has passed
  std::string loss{};              // why the link to the peer can carry nothing more, if that is so
  HoldsUp holds_up{};              // set only if the wait blocks the thread that makes this rank's calls
};

// What the judge remembers about one wait. Its owner makes a new one whenever the call has moved.
struct WaitState {
  explicit WaitState(Time now) : timer(now) {}

  WaitTimer timer;
  WaitRecord record;
  std::uint32_t query_at_start = 0;
  Debounce peer_gone;
  Debounce link_lost;
  std::optional<std::uint32_t> loss_query;
  int hopeless_looks = 0;
  std::uint64_t tries_when_hopeless = 0;
  DeadlockSearch deadlock;
};

class WaitJudge {
 public:
  WaitJudge(OwnStatus& own, const Settings& settings) : own_(own), settings_(settings) {}

  // Throws if the wait can never end, or has outlasted the timeout. Otherwise it returns how long the
  // executor may sleep before it tries again.
  Seconds judge(const Wait& wait, WaitState& state, Time now);
  // Publishes this rank's status if a query has asked for it. `all_delivered` says whether all that this
  // rank's collectives have sent is on its peers' hosts.
  void answer_query(Time now, const std::function<bool()>& all_delivered);
  // Returns the peer of a lost link, once. A control connection to it would show whether it is alive.
  std::optional<int> take_suspect() { return std::exchange(suspect_, std::nullopt); }

 private:
  void record(const Wait& wait, WaitState& state, Time now);
  [[nodiscard]] RankStatus fresh_status(int peer, const WaitState& state) const;
  std::optional<Error> why_hopeless(const Wait& wait, WaitState& state, Time now);
  std::optional<Error> blame_link(const Wait& wait, WaitState& state, Time now);
  [[noreturn]] void give_up(const Wait& wait, const Error& error) const;
  void query_if_due(const WaitState& state, Time now);
  [[nodiscard]] WaitRecord wait_to_publish(Time now) const;

  OwnStatus& own_;
  const Settings& settings_;
  const StatusTable& table_ = own_.table();
  const int rank_ = own_.rank();
  std::uint64_t last_id_ = random_word();

  // A status has room for one of a group's waits.
  WaitRecord chosen_;
  bool chosen_blocks_ = false;
  Time chosen_seen_at_;
  Time answered_at_;
  std::uint32_t answered_ = 0;
  std::uint32_t answered_before_ = 0;
  std::optional<int> suspect_;
};

}  // namespace tutti
