// What WaitJudge and the deadlock search make of calls that do not move.
#include "tests/protocols/simulation.hpp"

namespace tutti::simulated {
namespace {

struct Transfer {
  Kind kind;
  int peer;
};
using Scripts = std::vector<std::deque<Transfer>>;

// Runs each rank's sends and receives. A send never blocks, but it may be made late and arrive late.
class Transfers {
 public:
  Transfers(Simulation& simulation, Cluster& cluster, Scripts scripts)
      : simulation_(simulation), cluster_(cluster), scripts_(std::move(scripts)), states_(scripts_.size()) {
    for (int rank = 0; rank < cluster.size(); ++rank)
      cluster[rank].process.program = [this, rank] { step(rank); };
  }

  // Runs until all ranks have finished or one has an error, which it returns.
  std::string run() {
    EXPECT_TRUE(simulation_.run_until([&] {
      return !error_.empty() || std::ranges::all_of(scripts_, [](auto& rest) { return rest.empty(); });
    }));
    return error_;
  }

 private:
  struct State {
    Time busy_until;
    std::optional<WaitState> wait;
    std::uint64_t tries = 0;
    std::map<int, std::uint32_t> received;  // by peer
    std::map<int, std::vector<Time>> sent;  // by peer: when each message arrives
  };

  Seconds delay() { return Seconds(simulation_.dice.one_of({0.0, 0.0, 0.0, 0.4, 1.5})); }

  void step(int rank) {
    State& state = states_[rank];
    const Time now = simulation_.now;
    if (scripts_[rank].empty() || now < state.busy_until) return;
    const auto [kind, peer] = scripts_[rank].front();
    if (kind == Kind::send) {
      state.sent[peer].push_back(now + delay());
    } else {
      const std::vector<Time>& arrivals = states_[peer].sent[rank];
      std::uint32_t& received = state.received[peer];
      if (received == arrivals.size() || now < arrivals[received]) return wait(rank, peer);
      ++received;
    }
    scripts_[rank].pop_front();
    state.wait.reset();
    state.busy_until = now + delay();
  }

  void wait(int rank, int peer) try {
    State& state = states_[rank];
    if (!state.wait) state.wait.emplace(simulation_.now);
    const Wait wait{.call = {.number = state.received[peer] + 1, .root = peer, .kind = Kind::receive},
                    .peer = peer,
                    .tries = ++state.tries,
                    .needs_peer = true,
                    .holds_up = [&](int other, const WaitRecord& theirs) {
                      return state.sent[other].size() < theirs.call.number;
                    }};
    cluster_[rank].judge.judge(wait, *state.wait, simulation_.now);
  } catch (const Error& error) {
    error_ = error.what();
  }

  Simulation& simulation_;
  Cluster& cluster_;
  Scripts scripts_;
  std::vector<State> states_;
  std::string error_;
};

// Each send comes before its receive in one order of all calls, so these scripts can end.
Scripts scripts_that_end(Dice& dice, int ranks, int messages) {
  Scripts scripts(ranks);
  for (int from = 0; messages > 0; --messages) {
    const int to = (from + dice.between(1, ranks - 1)) % ranks;
    scripts[from].push_back({Kind::send, to});
    scripts[to].push_back({Kind::receive, from});
    if (dice.percent(80)) from = to;
  }
  return scripts;
}

TEST(Deadlock, ACycleOfReceivesIsFoundAndItsRanksAreNamed) {
  for_seeds(150, [](Simulation& simulation) {
    const int ranks = simulation.dice.between(2, 5);
    Cluster& cluster = simulation.start(ranks);
    simulation.resets_percent = simulation.dice.one_of({0, 5});
    Scripts scripts = scripts_that_end(simulation.dice, ranks, 2);
    const int length = simulation.dice.between(1, ranks);
    for (int rank = 0; rank < ranks; ++rank) scripts[rank].push_back({Kind::receive, (rank + 1) % length});
    const std::string error = Transfers(simulation, cluster, scripts).run();
    EXPECT_THAT(error, testing::StartsWith("deadlock: "));
    for (int rank = 0; rank < ranks; ++rank)
      EXPECT_EQ(error.find(fmt::format("rank {} ", rank)) != std::string::npos, rank < length) << error;
  });
}

TEST(Deadlock, IsNeverReportedForLateRanksSlowMessagesOrOldStatuses) {
  for_seeds(150, [](Simulation& simulation) {
    const int ranks = simulation.dice.between(2, 4);
    Cluster& cluster = simulation.start(ranks);
    simulation.resets_percent = simulation.dice.one_of({0, 5});
    EXPECT_EQ(Transfers(simulation, cluster, scripts_that_end(simulation.dice, ranks, 10)).run(), "");
  });
}

// Ranks 0 and 1 are in one collective, and rank 2 must first receive from rank 0. Returns whether any of them
// reports a deadlock. A try and the search that follows it are separate turns.
bool reports_deadlock(Simulation& simulation, bool rank_1_has_data_for_rank_0) {
  Cluster& cluster = simulation.start(3);
  const Call collective{.number = 1, .kind = Kind::all_reduce};
  const std::array<WaitRecord, 3> waits{{{.id = 1, .call = collective, .peer = 1},
                                         {.id = 2, .call = collective, .peer = 2},
                                         {.id = 4, .call = {.number = 1, .kind = Kind::receive}, .peer = 0}}};
  std::array<DeadlockSearch, 3> searches;
  std::array<bool, 3> has_tried{};
  bool sent = false;
  bool moved = false;
  bool reported = false;
  for (const int rank : {0, 1, 2}) {
    cluster[rank].own.update([&](RankStatus& status) { status.wait = waits[rank]; });
    cluster[rank].process.program = [&, rank] {
      if ((rank == 0 && moved) || simulation.dice.percent(70)) return;
      has_tried[rank] = !has_tried[rank];
      if (has_tried[rank]) {
        sent |= rank == 1 && rank_1_has_data_for_rank_0;
        moved |= rank == 0 && sent;
        return;
      }
      const auto holds_up = [](int, const WaitRecord&) { return true; };
      reported |= searches[rank].step(cluster[rank].own, waits[rank], holds_up).has_value();
    };
  }
  return simulation.run_until([&] { return reported; }, rank_1_has_data_for_rank_0 ? Seconds(2) : kPatience);
}

TEST(Deadlock, ACycleThroughACollectiveIsFound) {
  for_seeds(100, [](Simulation& simulation) { EXPECT_TRUE(reports_deadlock(simulation, false)); });
}

TEST(Deadlock, IsNotReportedIfDataCameAfterARanksLastTry) {
  for_seeds(300, [](Simulation& simulation) { EXPECT_FALSE(reports_deadlock(simulation, true)); });
}

// Rank 0 waits for rank 1 in that collective. Returns its error, if it gets one.
std::string wait_in(Simulation& simulation, Cluster& cluster, const Call& call) {
  cluster[0].table.slot(0).host_history.add(call, 0);
  WaitState state(simulation.now);
  Wait wait{.call = call, .peer = 1, .needs_peer = true};
  try {
    for (const Time end = simulation.now + Seconds(3); simulation.now < end; simulation.run_round()) {
      ++wait.tries;
      cluster[0].judge.judge(wait, state, simulation.now);
    }
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

void make_calls(Rank& rank, std::uint32_t first, std::uint32_t last) {
  for (std::uint32_t number = first; number != last + 1; ++number)
    rank.table.slot(rank.own.rank()).host_history.add({.count = 1, .number = number}, 0);
}

TEST(WaitJudge, AStatusFromBeforeTheCallNumbersWrappedShowsNoMismatch) {
  for_seeds(30, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(2, 2);
    const std::uint32_t last = simulation.dice.one_of({5, 1000});
    make_calls(cluster[1], 1, last);
    cluster[0].table.raise_query(1);
    ASSERT_TRUE(simulation.run_until([&] { return cluster[0].table.status(1).finished == last - 1; }));
    make_calls(cluster[1], -History::kLength, 4);
    EXPECT_EQ(wait_in(simulation, cluster, {.count = 2, .number = 5}), "");
  });
}

TEST(WaitJudge, APeerThatIsFarAheadShowsAMismatch) {
  for_seeds(30, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(3);
    const std::uint32_t number = simulation.dice.one_of({1U, UINT32_MAX - 5});
    make_calls(cluster[1], number, number + 1000);
    EXPECT_THAT(wait_in(simulation, cluster, {.count = 2, .number = number}),
                testing::HasSubstr("has finished this collective"));
  });
}

TEST(WaitJudge, APeerInAnotherCallShowsAMismatch) {
  for_seeds(30, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(3);
    make_calls(cluster[1], 1, 1);
    EXPECT_THAT(wait_in(simulation, cluster, {.count = 2, .number = 1}),
                testing::HasSubstr("the same count"));
  });
}

}  // namespace
}  // namespace tutti::simulated
