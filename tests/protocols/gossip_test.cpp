#include "src/health/diagnosis.hpp"
#include "tests/protocols/resize.hpp"

namespace tutti::simulated {
namespace {

constexpr Seconds kLongestSilence = kNetTimeout + timeouts::kNetMargin;

// Every running rank changes its status, and every other must come to know it.
bool statuses_spread(Simulation& simulation, Cluster& cluster) {
  for (Rank& rank : cluster.ranks) {
    if (rank.is_running()) rank.own.update([](RankStatus& status) { ++status.acknowledged; });
  }
  return simulation.run_until([&] {
    return all_running(cluster, [&](const Rank& reader) {
      return all_running(cluster, [&](const Rank& writer) {
        return reader.table.status(writer.own.rank()).acknowledged == writer.own.get().acknowledged;
      });
    });
  });
}

void expect_no_failure(const Cluster& cluster) {
  for (const Rank& rank : cluster.ranks) EXPECT_EQ(rank.failure(), "") << "rank " << rank.own.rank();
}

// Cuts off host 0 and perhaps others, but never host 1.
void partition(Simulation& simulation, const Cluster& cluster) {
  simulation.cut_off = {0};
  for (int host = 2; host < std::ssize(cluster.tables); ++host) {
    if (simulation.dice.percent(50)) simulation.cut_off.insert(host);
  }
}

std::vector<int> ranks_on_side(const Simulation& simulation, bool is_cut_off) {
  std::vector<int> side = ranks_below(static_cast<int>(simulation.processes.size()));
  std::erase_if(side, [&](int rank) {
    return simulation.cut_off.contains(simulation.processes[rank].host) != is_cut_off;
  });
  return side;
}

TEST(Gossip, FillsAllTablesFromATreeOfIntroductions) {
  for_seeds(200, [](Simulation& simulation) {
    Cluster& cluster = simulation.scatter(simulation.dice.between(2, 12), 2);
    simulation.resets_percent = simulation.dice.one_of({0, 5});
    std::vector<int> leaders;
    leaders.reserve(cluster.tables.size());
    for (const auto& [host, table] : cluster.tables) leaders.push_back(table.leader());
    simulation.dice.shuffle(leaders);
    const auto introduce = [&](int to, int whom) {
      cluster[to].gossip.value().introduce(cluster.info_of(whom));
      simulation.run_for(simulation.round * simulation.dice.below(4));
    };
    for (std::size_t index = 1; index < leaders.size(); ++index) {
      introduce(leaders[index], leaders[(index - 1) / 2]);
      introduce(leaders[(index - 1) / 2], leaders[index]);
    }
    ASSERT_TRUE(simulation.run_until(
        [&] { return all_running(cluster, [](const Rank& rank) { return rank.table.all_present(); }); }));
    for (const auto& [host, table] : cluster.tables) {
      for (int rank = 0; rank < cluster.size(); ++rank)
        EXPECT_EQ(table.who(rank), cluster[rank].table.who(rank));
      table.admit();
      simulation.run_for(simulation.round * simulation.dice.below(4));
    }
    EXPECT_TRUE(simulation.run_until([&] { return all_running(cluster, &Rank::is_ready); }));
    EXPECT_TRUE(statuses_spread(simulation, cluster));
    expect_no_failure(cluster);
  });
}

TEST(Gossip, StatusesArriveThoughConnectionsAreResetAllTheTime) {
  for_seeds(100, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(6, 2);
    simulation.resets_percent = 15;
    for (int change = 0; change < 4; ++change) EXPECT_TRUE(statuses_spread(simulation, cluster));
    expect_no_failure(cluster);
  });
}

TEST(Gossip, SurvivesOutagesAsLongAsTheTimeout) {
  for_seeds(30, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(6, 2);
    simulation.round = timeouts::kTick;
    simulation.resets_percent = simulation.dice.one_of({0, 5});
    for (int outage = 0; outage < 4; ++outage) {
      partition(simulation, cluster);
      simulation.run_for(kNetTimeout);
      simulation.cut_off.clear();
      simulation.run_for(timeouts::kKeepalive);
      EXPECT_TRUE(statuses_spread(simulation, cluster));
    }
    expect_no_failure(cluster);
  });
}

TEST(Gossip, GivesUpASilentHostAfterTheTimeout) {
  for_seeds(50, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(6, 2);
    simulation.cut_off = {0};
    simulation.run_for(kLongestSilence + Seconds(1));
    for (const int rank : ranks_on_side(simulation, false)) {
      EXPECT_EQ(cluster[rank].table.gone(), ranks_on_side(simulation, true));
      EXPECT_THAT(cluster[rank].failure(), testing::HasSubstr("TUTTI_NET_TIMEOUT"));
    }
  });
}

TEST(Gossip, EachSideOfAPartitionCanShrink) {
  for_seeds(50, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(simulation.dice.between(2, 8), 2);
    Resizer resizer(simulation, cluster);
    partition(simulation, cluster);
    const std::array sides{ranks_on_side(simulation, false), ranks_on_side(simulation, true)};
    const auto knows_other_side = [&](const Rank& rank) {
      return rank.table.gone() == sides.at(simulation.cut_off.contains(rank.process.host) ? 0 : 1);
    };
    simulation.round = timeouts::kTick;
    ASSERT_TRUE(simulation.run_until([&] { return all_running(cluster, knows_other_side); },
                                     cluster.size() * kLongestSilence));
    if (simulation.dice.percent(50)) simulation.cut_off.clear();
    for (const std::vector<int>& side : sides) resizer.call(side);
    resizer.finish();
    for (const Resizer::Caller& caller : resizer.callers) EXPECT_THAT(caller.errors, testing::IsEmpty());
  });
}

// The outage ends when only some ranks have given up, so the others hear that they have been.
TEST(Gossip, NoLivingRankSeesItselfOrItsHostAsFailed) {
  for_seeds(150, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(6, 2);
    simulation.round = timeouts::kTick;
    partition(simulation, cluster);
    ASSERT_TRUE(simulation.run_until(
        [&] { return !all_running(cluster, [](const Rank& rank) { return !rank.table.failed(); }); }));
    simulation.cut_off.clear();
    simulation.run_for(Seconds(3));
    for (const Rank& rank : cluster.ranks) EXPECT_EQ(rank.table.state(rank.own.rank()), RankState::present);
  });
}

TEST(Gossip, EverySurvivorLearnsExactlyWhoHasDied) {
  for_seeds(200, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(simulation.dice.between(2, 10));
    simulation.resets_percent = simulation.dice.one_of({0, 5});
    std::vector<int> victims = ranks_below(cluster.size());
    simulation.dice.shuffle(victims);
    victims.resize(simulation.dice.between(1, cluster.size() - 1));
    std::ranges::sort(victims);
    for (const int victim : victims) cluster[victim].process.steps_to_live = simulation.dice.below(20);
    EXPECT_TRUE(simulation.run_until([&] {
      return all_running(
          cluster, [&](const Rank& rank) { return rank.table.gone() == victims && rank.table.failed(); });
    }));
  });
}

TEST(Gossip, RanksThatLeaveFailNobodyAndAreReplacedAsNeighbours) {
  for_seeds(200, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(simulation.dice.between(3, 12), 2);
    simulation.resets_percent = simulation.dice.one_of({0, 15});
    std::vector<int> leavers = ranks_below(cluster.size());
    simulation.dice.shuffle(leavers);
    leavers.resize(cluster.size() - 2);
    for (const int rank : leavers) {
      cluster[rank].leave();
      simulation.run_for(simulation.round * simulation.dice.one_of({0, 1, 10}));
    }
    EXPECT_TRUE(simulation.run_until(
        [&] { return std::ranges::none_of(leavers, [&](int rank) { return cluster[rank].is_running(); }); }));
    EXPECT_TRUE(statuses_spread(simulation, cluster));
    expect_no_failure(cluster);
  });
}

// The rank has ended its wait for the goodbyes by then, so its exit may lose the end of what it sends.
TEST(Gossip, ARankThatIsDialledJustBeforeItExitsHasNotDied) {
  for_seeds(20, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(12, 12);
    Rank& leaver = cluster[0];
    int stranger = 1;
    while (std::ranges::count(leaver.messenger.contacts(), stranger) > 0) ++stranger;
    Rank& caller = cluster.ranks.at(stranger);
    const auto step_and_carry = [&](Rank& from, Rank& to, std::size_t messages) {
      from.gossip->step(simulation.now);
      from.messenger.carry_to(to.messenger, messages);
    };
    leaver.leave();
    leaver.gossip->leave();
    caller.gossip->watch(0);
    for (int turn = 0; turn < 2; ++turn) step_and_carry(caller, leaver, SIZE_MAX);
    step_and_carry(leaver, caller, 2);
    leaver.messenger.reset(caller.messenger);
    leaver.die();
    for (int turn = 0; turn < 3; ++turn) step_and_carry(caller, leaver, SIZE_MAX);
    EXPECT_TRUE(simulation.run_until([&] { return caller.table.state(0) >= RankState::left; }));
    expect_no_failure(cluster);
  });
}

TEST(Gossip, NoRankHearsOfItsOwnDeathThroughAnotherOfItsHost) {
  for_seeds(100, [](Simulation& simulation) {
    Cluster& cluster = simulation.start(5, 2);
    int victim = 1;
    while (cluster[0].table.is_local(victim)) ++victim;
    report_death(cluster[0].table, victim);
    const StatusTable& its_table = cluster[victim].table;
    ASSERT_TRUE(simulation.run_until([&] { return its_table.failed(); }));
    EXPECT_THAT(its_table.failure()->what(),
                testing::HasSubstr(fmt::format("could not reach rank {}", victim)));
    EXPECT_EQ(its_table.state(victim), RankState::present);
  });
}

}  // namespace
}  // namespace tutti::simulated
