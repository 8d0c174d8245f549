#include "tests/protocols/resize.hpp"

namespace tutti::simulated {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

void expect_success(const Resizer& resizer, const std::vector<int>& ranks, int communicators) {
  for (const int rank : ranks) {
    EXPECT_THAT(resizer.callers[rank].errors, IsEmpty()) << "rank " << rank;
    EXPECT_THAT(resizer.callers[rank].made, SizeIs(communicators)) << "rank " << rank;
  }
}

void expect_one_communicator_of_survivors(const Simulation& simulation, const Resizer& resizer) {
  std::set<std::vector<std::string>> made;
  for (std::size_t rank = 0; rank < resizer.callers.size(); ++rank) {
    if (!simulation.processes[rank].dead) made.insert(resizer.callers[rank].made);
  }
  EXPECT_THAT(made, ElementsAre(SizeIs(1)));
}

// Repeats each seed's run with the victim dying one step later, until it outlives the calls.
void kill_at_every_step(int seeds, int ranks, const std::vector<int>& newcomers) {
  for_seeds(seeds, [&](const Simulation& model) {
    bool died = true;
    for (int step = 0; died && !testing::Test::HasFailure(); ++step) {
      SCOPED_TRACE(fmt::format("step {}", step));
      Simulation simulation(model.seed);
      Resizer resizer(simulation, simulation.start(ranks), newcomers);
      Process& victim = simulation.processes[model.seed % simulation.processes.size()];
      victim.steps_to_live = step;
      resizer.call(ranks_below(ranks));
      resizer.finish();
      died = victim.dead;
      if (!died) expect_success(resizer, ranks_below(static_cast<int>(resizer.callers.size())), 1);
    }
  });
}

void doom_some(Simulation& simulation, int victims) {
  for (; victims > 0; --victims) {
    Process& victim = simulation.processes[simulation.dice.below(simulation.processes.size())];
    victim.steps_to_live = simulation.dice.below(120);
  }
}

TEST(Shrink, SucceedsWhileConnectionsAreReset) {
  for_seeds(200, [](Simulation& simulation) {
    const int ranks = simulation.dice.between(2, 6);
    Resizer resizer(simulation, simulation.start(ranks));
    simulation.resets_percent = 5;
    resizer.call(ranks_below(ranks - 1));
    resizer.finish();
    expect_success(resizer, ranks_below(ranks - 1), 1);
  });
}

TEST(Shrink, FailsEachMemberOnceIfOneFailsAsSoonAsItHasAllVotes) {
  for_seeds(300, [](Simulation& simulation) {
    const int ranks = simulation.dice.between(2, 5);
    const bool retries = simulation.seed % 2 == 0;
    Resizer resizer(simulation, simulation.start(ranks));
    resizer.callers[simulation.dice.below(ranks)].failing_bootstraps = 1;
    resizer.call(ranks_below(ranks), retries);
    resizer.finish();
    for (const Resizer::Caller& caller : resizer.callers) {
      EXPECT_THAT(caller.errors, SizeIs(1));
      EXPECT_THAT(caller.made, SizeIs(retries ? 1 : 0));
    }
  });
}

TEST(Shrink, EndsAlikeOnAllSurvivorsAtWhicheverStepARankDies) { kill_at_every_step(8, 4, {}); }

TEST(Grow, EndsAlikeOnAllSurvivorsAtWhicheverStepAnOldOrNewRankDies) { kill_at_every_step(8, 2, {0, 7}); }

TEST(Shrink, EndsAlikeOnAllSurvivorsWhenSeveralRanksDie) {
  for_seeds(500, [](Simulation& simulation) {
    const int ranks = simulation.dice.between(4, 6);
    Resizer resizer(simulation, simulation.start(ranks));
    simulation.resets_percent = simulation.dice.one_of({0, 3});
    doom_some(simulation, 3);
    resizer.call(ranks_below(ranks));
    resizer.finish();
  });
}

TEST(Grow, EndsAlikeOnAllSurvivorsWhenSeveralRanksDie) {
  for_seeds(300, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(3), {1, 7, 7});
    simulation.resets_percent = simulation.dice.one_of({0, 3});
    doom_some(simulation, 3);
    resizer.call({0, 1, 2});
    resizer.finish();
  });
}

// A rank hears a few of the statuses that the teller has. If the teller has given up, and so has left, the
// rank hears that together with the teller's last status.
void hear(Dice& dice, const Rank& rank, const Rank& teller, bool teller_gave_up) {
  const auto hear_of = [&](int subject) {
    rank.table.publish(subject, teller.table.published(subject).value_or(StatusTable::VersionedStatus{}));
  };
  for (int news = dice.one_of({1, 1, 8}); news > 0; --news) hear_of(dice.below(rank.table.ranks()));
  if (!teller_gave_up) return;
  hear_of(teller.own.rank());
  rank.table.mark(teller.own.rank(), RankState::left);
}

// Gossip tells a neighbour all that it knows at once. Here news travels piece by piece, which is harder.
TEST(Commit, EndsAlikeOnAllSurvivorsInWhateverOrderNewsArrives) {
  for_seeds(1000, [](Simulation& simulation) {
    constexpr int kRanks = 4;
    Dice& dice = simulation.dice;
    Cluster& cluster = simulation.scatter(kRanks, kRanks);
    cluster.admit_all();
    std::array<Commit, kRanks> commits;
    std::array<std::optional<bool>, kRanks> outcomes;
    const std::array dies_at{INT_MAX, INT_MAX, dice.below(60), dice.below(60)};
    for (int turn = 0; turn < 10'000 && !(outcomes[0] && outcomes[1]); ++turn) {
      const int rank = dice.one_of({0, 1, 2, 2, 3});
      const int peer = (rank + dice.between(1, kRanks - 1)) % kRanks;
      if (turn >= dies_at.at(rank) || outcomes.at(rank)) continue;
      if (turn >= dies_at.at(peer) && dice.percent(50)) {
        cluster[rank].table.mark(peer, RankState::failed);
      } else {
        hear(dice, cluster[rank], cluster[peer], outcomes.at(peer) == false);
      }
      outcomes.at(rank) = commits.at(rank).step(cluster[rank].own);
    }
    EXPECT_TRUE(outcomes[0].has_value());
    EXPECT_EQ(outcomes[0], outcomes[1]);
  });
}

TEST(Shrink, EndsAlikeWithinEachSideOfAPartitionThatComesMeanwhile) {
  for_seeds(60, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(5, 2));
    resizer.call(ranks_below(5));
    simulation.run_for(simulation.round * simulation.dice.below(25));
    simulation.cut_off = {0, 2};
    simulation.round = timeouts::kTick;
    resizer.finish();
  });
}

TEST(Shrink, SurvivorsThatRetryEndInOneCommunicator) {
  for_seeds(300, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(5));
    doom_some(simulation, 3);
    resizer.call(ranks_below(5), true);
    resizer.finish();
    expect_one_communicator_of_survivors(simulation, resizer);
  });
}

TEST(Shrink, ExcludedRanksMayLeaveOrDieMeanwhile) {
  for_seeds(200, [](Simulation& simulation) {
    Cluster& parent = simulation.start(7);
    Resizer resizer(simulation, parent);
    resizer.call({1, 3, 5});
    for (const int rank : {0, 2, 4, 6}) {
      simulation.run_for(simulation.round * simulation.dice.below(3));
      if (simulation.dice.percent(50)) {
        parent[rank].leave();
      } else {
        parent[rank].process.steps_to_live = simulation.dice.below(10);
      }
    }
    resizer.finish();
    expect_success(resizer, {1, 3, 5}, 1);
  });
}

// A rank that has its new communicator may destroy both at once, while the others are still committing.
TEST(Shrink, AMemberMayLeaveAsSoonAsItsCallReturns) {
  for_seeds(200, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(5));
    simulation.resets_percent = simulation.dice.one_of({0, 5});
    resizer.call(ranks_below(5));
    for (Resizer::Caller& caller : resizer.callers) caller.leaves_after = true;
    resizer.finish();
    expect_success(resizer, ranks_below(5), 1);
  });
}

TEST(Shrink, TheSameListTwiceMakesTwoCommunicators) {
  for_seeds(200, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(4));
    resizer.call({0, 1, 3});
    resizer.call({0, 1, 3});
    resizer.finish();
    expect_success(resizer, {0, 1, 3}, 2);
  });
}

TEST(Shrink, ARankThatIsLateForOneShrinkMakesNoConflictWithTheNext) {
  for_seeds(100, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(4));
    resizer.call({0, 1, 2});
    resizer.call({1, 2, 3});
    Resizer::Caller& late = resizer.callers[simulation.dice.below(3)];
    const auto calls = std::exchange(late.calls, {});
    simulation.run_for(3 * timeouts::kShrinkConflict);
    late.calls = calls;
    resizer.finish();
    expect_success(resizer, {0, 3}, 1);
    expect_success(resizer, {1, 2}, 2);
  });
}

TEST(Shrink, AStoppedMemberIsOnlyLate) {
  for_seeds(40, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(4));
    resizer.call(ranks_below(4));
    simulation.run_for(simulation.round * simulation.dice.below(25));
    simulation.processes[1].stopped = true;
    simulation.run_for(kNetTimeout + 1.5 * timeouts::kNetMargin);
    simulation.processes[1].stopped = false;
    resizer.finish();
    expect_success(resizer, ranks_below(4), 1);
  });
}

TEST(Shrink, MembersThatGiveUpAndRetryMeetTheOthersAgain) {
  for_seeds(500, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(4));
    resizer.call(ranks_below(4), true);
    for (const int rank : {0, simulation.dice.below(4)})
      resizer.callers[rank].turns_to_timeout = simulation.dice.below(12);
    resizer.finish();
    expect_one_communicator_of_survivors(simulation, resizer);
  });
}

TEST(Shrink, ConflictingListsFailEveryRankOnceAndTheNextShrinkWorks) {
  for_seeds(200, [](Simulation& simulation) {
    Resizer resizer(simulation, simulation.start(4));
    resizer.call({0, 1, 2});
    resizer.callers[simulation.dice.below(3)].calls = {{0, 1, 2, 3}};
    resizer.call({0, 1, 2});
    resizer.finish();
    for (const int rank : {0, 1, 2}) {
      EXPECT_THAT(resizer.callers[rank].errors, ElementsAre(HasSubstr("exclude different ranks")));
      EXPECT_THAT(resizer.callers[rank].made, SizeIs(1));
    }
  });
}

TEST(Shrink, AMemberThatLeavesInsteadIsNamed) {
  for_seeds(100, [](Simulation& simulation) {
    Cluster& parent = simulation.start(4);
    Resizer resizer(simulation, parent);
    resizer.call(ranks_below(4));
    resizer.callers[3].calls.clear();
    simulation.run_for(simulation.round * simulation.dice.below(10));
    parent[3].leave();
    resizer.finish();
    for (const int rank : {0, 1, 2})
      EXPECT_THAT(resizer.callers[rank].errors, ElementsAre(HasSubstr("rank 3 (host")));
  });
}

}  // namespace
}  // namespace tutti::simulated
