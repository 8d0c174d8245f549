#include "tests/protocols/simulation.hpp"

namespace tutti::simulated {
namespace {

// Returns the ranks that a notice from that one reaches, through its host's table and over channels.
std::set<int> reached_from(const StatusTable& table, int first) {
  std::set<int> reached{first};
  for (std::vector<int> next{first}; !next.empty();) {
    const int rank = next.back();
    next.pop_back();
    const std::set<int> neighbours = Overlay(table, rank).neighbours();
    for (int peer = 0; peer < table.ranks(); ++peer) {
      const bool hears = neighbours.contains(peer) || table.info(peer).leader == table.info(rank).leader;
      if (hears && table.state(peer) < RankState::left && reached.insert(peer).second) next.push_back(peer);
    }
  }
  return reached;
}

const StatusTable& table_of_uneven_hosts(Simulation& simulation) {
  Cluster& cluster = simulation.scatter(simulation.dice.between(2, 24), 2);
  cluster.admit_all();
  return cluster[0].table;
}

TEST(Overlay, NeighboursAreMutualAndOnOtherHosts) {
  for_seeds(200, [](Simulation& simulation) {
    const StatusTable& table = table_of_uneven_hosts(simulation);
    for (int rank = 0; rank < table.ranks(); ++rank) {
      const std::set<int> neighbours = Overlay(table, rank).neighbours();
      EXPECT_FALSE(neighbours.empty());
      for (const int peer : neighbours) {
        EXPECT_NE(table.info(peer).leader, table.info(rank).leader);
        EXPECT_THAT(Overlay(table, peer).neighbours(), testing::Contains(rank));
      }
    }
  });
}

TEST(Overlay, ConnectsTheRanksThatRemainWhicheverHaveLeft) {
  for_seeds(100, [](Simulation& simulation) {
    const StatusTable& table = table_of_uneven_hosts(simulation);
    std::vector<int> remaining = ranks_below(table.ranks());
    for (simulation.dice.shuffle(remaining); !remaining.empty(); remaining.pop_back()) {
      EXPECT_EQ(reached_from(table, remaining.back()), std::set(remaining.begin(), remaining.end()));
      table.mark(remaining.back(), RankState::left);
    }
  });
}

}  // namespace
}  // namespace tutti::simulated
