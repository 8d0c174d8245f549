// Algorithms on several hosts. A layout is written with a letter for each rank's host.
#include <gmock/gmock.h>

#include <bit>
#include <numeric>
#include <random>
#include <set>

#include "algorithms/cost.hpp"
#include "algorithms/schedule_walker.hpp"
#include "algorithms/verifier.hpp"
#include "src/host/link_cost.hpp"
#include "tests/algorithms/rows.hpp"

namespace tutti {
namespace {

using testing::Each;
using testing::ElementsAre;

Layout layout_of(std::string_view hosts) { return Layout(std::vector<int>(hosts.begin(), hosts.end())); }

// Numbered as by a launcher that deals the ranks out in turn.
Layout round_robin(int hosts, int ranks_each) {
  std::vector<int> host_of(hosts * ranks_each);
  for (int rank = 0; rank < std::ssize(host_of); ++rank) host_of[rank] = rank % hosts;
  return Layout(host_of);
}

// Every way to put up to 5 ranks on hosts, then some larger ones.
std::vector<std::string> many_layouts() {
  std::vector<std::string> layouts{"a"};
  for (std::size_t k = 0; layouts[k].size() < 5; ++k) {
    for (char host = 'a'; host <= std::ranges::max(layouts[k]) + 1; ++host)
      layouts.push_back(layouts[k] + host);
  }
  layouts.insert(layouts.end(), {"aaabbb", "abcabc", "aaaabbbb", "abcdefghi", "aaaaaaaab", "abbbbbbbb",
                                 "aaabbbbbcccc", "abcdabcdabcdabcd", "abababababababababababa"});
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same layouts in every run
  for (const int hosts : {2, 3, 5, 8, 11, 20}) {
    for (char& host : layouts.emplace_back(30 + hosts, 'a')) host = static_cast<char>('a' + random() % hosts);
  }
  return layouts;
}

TEST(Layout, KeepsHostsTogetherInTheOrderOfTheirLowestRanks) {
  const Layout layout = layout_of("zbzcb");
  EXPECT_THAT(layout.order(), ElementsAre(0, 2, 1, 4, 3));
  EXPECT_EQ(layout.hosts(), 3);
  EXPECT_EQ(layout.host_of(4), 1);
  EXPECT_EQ(layout.position_of(4), 3);
  EXPECT_EQ(layout.host(1).first, 2);
  EXPECT_EQ(layout.host(-1).size, 1);
}

TEST(Layout, KeepsSocketsAndThenCachesTogetherWithinAHost) {
  const std::vector<Locality> places{{1, 1, 7}, {0, 0, 2}, {1, 1, 7}, {1, 1, 5},
                                     {0, 0, 3}, {1, 1, 7}, {0, 0, 2}};
  EXPECT_THAT(Layout(std::vector{0, 0, 1, 0, 0, 0, 0}, places).order(), ElementsAre(0, 5, 3, 1, 6, 4, 2));
}

TEST(Layout, LeavesRanksThatAreNumberedWellAlone) {
  const std::vector<Locality> places{{1, 1}, {1, 1}, {0, 0}, {1, 1}};
  EXPECT_THAT(schedule_for(row(Kind::all_gather, "ring"), Layout(std::vector{9, 9, 9, 2}, places)).order,
              testing::IsEmpty());
}

class OnHosts : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Catalogue, OnHosts, testing::Range(0, static_cast<int>(all_algorithms().size())),
                         [](const auto& test) { return title_of(all_algorithms()[test.param]); });

TEST_P(OnHosts, IsRightForAnyLayout) {
  const Algorithm& algorithm = all_algorithms()[GetParam()];
  for (const std::string& hosts : many_layouts()) {
    const Layout layout = layout_of(hosts);
    const int roots = has_root(algorithm.collective) ? layout.ranks() : 1;
    for (int root = 0; root < roots; root += layout.ranks() <= 16 ? 1 : 7)
      EXPECT_EQ(find_flaw(claim_of(algorithm, layout, root)).value_or(""), "") << hosts << ", root " << root;
  }
}

TEST(Verifier, RejectsAWrongOrder) {
  Claim claim = claim_of(row(Kind::all_gather, "ring"), layout_of("abab"));
  claim.schedules[2].order.clear();
  EXPECT_EQ(find_flaw(claim), "rank 2: orders the ranks otherwise than rank 0");
  for (Schedule& schedule : claim.schedules) schedule.order = {0, 2, 2, 3};
  EXPECT_EQ(find_flaw(claim), "rank 0: has an order that does not name each rank once");
  for (Schedule& schedule : claim.schedules) schedule.order.clear();
  EXPECT_NE(find_flaw(claim), std::nullopt);
}

// What one tile sends between hosts.
struct Crossings {
  std::set<std::pair<int, int>> edges;  // from rank, to rank
  std::vector<int> blocks_out;          // by host
  std::vector<int> blocks_in;
  int blocks = 0;  // in the buffer

  [[nodiscard]] int total() const { return std::reduce(blocks_out.begin(), blocks_out.end()); }
};

Crossings crossings(Kind collective, const char* name, const Layout& layout, int root = 0) {
  Crossings found{{}, std::vector<int>(layout.hosts()), std::vector<int>(layout.hosts())};
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const Schedule schedule = schedule_for(row(collective, name), layout, rank, root);
    found.blocks = schedule.blocks;
    for (const Step& step : schedule.steps) {
      for (int repeat = 0; repeat < step.repeats; ++repeat) {
        for_peers(destinations_of(step), repeat, layout.ranks(), [&](int position) {
          const int peer = schedule.rank_at(position);
          if (layout.host_of(peer) == layout.host_of(rank)) return;
          found.edges.emplace(rank, peer);
          found.blocks_out[layout.host_of(rank)] += step.width;
          found.blocks_in[layout.host_of(peer)] += step.width;
        });
      }
    }
  }
  return found;
}

TEST(Crossings, ARingLeavesEachHostOnce) {
  for (const std::string& hosts : many_layouts()) {
    const Layout layout = layout_of(hosts);
    for (const Algorithm& ring : all_algorithms()) {
      if (!ring.is("ring") || layout.hosts() == 1) continue;
      EXPECT_LE(crossings(ring.collective, "ring", layout, layout.ranks() / 2).edges.size(), layout.hosts())
          << title_of(ring) << " on " << hosts;
    }
  }
}

TEST(Crossings, TreesAndRailsTakeEachBlockOverOneEdgeFewerThanThereAreHosts) {
  for (const std::string& hosts : many_layouts()) {
    const Layout layout = layout_of(hosts);
    for (const char* name : {"tree", "hierarchical"}) {
      for (const Kind kind : {Kind::broadcast, Kind::reduce, Kind::all_reduce}) {
        const int passes = kind == Kind::all_reduce ? 2 : 1;
        const Crossings found = crossings(kind, name, layout, has_root(kind) ? layout.ranks() - 1 : 0);
        EXPECT_EQ(found.total(), passes * found.blocks * (layout.hosts() - 1))
            << name << " " << name_of(kind) << " on " << hosts;
      }
    }
  }
}

TEST(Crossings, TreesStayShallow) {
  for (const auto& [hosts, each] : {std::pair{2, 64}, {128, 8}, {100, 1}, {7, 5}}) {
    const Cost cost = cost_of(row(Kind::broadcast, "tree"), round_robin(hosts, each));
    const int levels = std::bit_width(static_cast<unsigned>(hosts)) - 1;
    EXPECT_EQ(cost.first_across.hops, levels) << hosts << " hosts";
    EXPECT_LE(cost.first_tile.hops, levels + std::bit_width(each - 1U)) << hosts << " hosts";
  }
}

TEST(Hierarchical, AllReduceSendsEachByteBetweenTwoHostsOnceEachWay) {
  for (const char* hosts : {"ab", "aab", "aabb", "abab", "ababa", "aaaaaaaabbbbbbbb"}) {
    const Crossings found = crossings(Kind::all_reduce, "hierarchical", layout_of(hosts));
    EXPECT_THAT(found.blocks_out, Each(found.blocks)) << hosts;
    EXPECT_EQ(found.edges.size(), 2 * layout_of(hosts).fewest_on_a_host()) << hosts;
  }
}

// The first sends across are made with every other host standing still.
TEST(Hierarchical, AllReduceSendsAcrossWithoutWaitingForAReply) {
  const Layout layout = layout_of("aabb");
  std::vector<Schedule> schedules = all_schedules(row(Kind::all_reduce, "hierarchical"), layout);
  schedules[2].lanes.clear();
  schedules[3].lanes.clear();
  int tiles_sent = 0;
  ScheduleWalker<char>(schedules, 4, 10, 1).run([&](const Cursor&, const Step& step, auto, auto) {
    if (step.destinations[0].where == Where::peer && step.destinations[0].index >= 2) ++tiles_sent;
  });
  EXPECT_EQ(tiles_sent, kMinFifoDepth);
}

TEST(Hierarchical, EachForeignBlockEntersOrLeavesAHostOnce) {
  for (const std::string& hosts : many_layouts()) {
    const Layout layout = layout_of(hosts);
    std::vector<int> foreign(layout.hosts());
    for (int host = 0; host < layout.hosts(); ++host) foreign[host] = layout.ranks() - layout.host(host).size;
    EXPECT_EQ(crossings(Kind::all_gather, "hierarchical", layout).blocks_in, foreign) << hosts;
    EXPECT_EQ(crossings(Kind::reduce_scatter, "hierarchical", layout).blocks_out, foreign) << hosts;
  }
}

TEST(Cost, CountsWhatGoesThroughTheBusiestNic) {
  for (const char* hosts : {"aaaa", "abab", "aabab", "abcdefg", "cabbacbcb"}) {
    for (const Algorithm& algorithm : all_algorithms()) {
      const Crossings found = crossings(algorithm.collective, algorithm.name, layout_of(hosts));
      EXPECT_EQ(cost_of(algorithm, layout_of(hosts)).through_nic,
                std::max(std::ranges::max(found.blocks_out), std::ranges::max(found.blocks_in)))
          << title_of(algorithm) << " on " << hosts;
    }
  }
}

TEST(Cost, ChargesAHopBetweenHostsAtItsOwnPrice) {
  const Call call{.count = 1000, .kind = Kind::broadcast, .type = DataType::int8};
  const Cost chain = cost_of(row(Kind::broadcast, "ring"), layout_of("aba"));
  EXPECT_EQ(chain.nanoseconds(call, {100, 10, 0, 1024}, {5000, 700, 0}), (100 + 2 * 10) + (5000 + 2 * 700));
}

constexpr std::array kHierarchical{Kind::broadcast, Kind::reduce, Kind::all_gather, Kind::all_reduce,
                                   Kind::reduce_scatter};

std::string chosen(const Layout& layout, Kind kind, std::uint64_t bytes, DataType type = DataType::float32) {
  const int blocks = has_block_per_rank(kind) ? layout.ranks() : 1;
  const Call call{.count = bytes / size_of(type) / blocks, .kind = kind, .type = type};
  return Planner(layout, host::link_cost_within(layout, layout.ranks(), true), {}).choose(call).name;
}

// Another algorithm may tie with the hierarchical one, as a tree does on two hosts.
TEST(Planner, SparesTheNetworkInLargeCallsOnSeveralHostsOfSeveralRanks) {
  for (const Layout& layout : {round_robin(2, 2), layout_of("aaabb"), round_robin(3, 2), round_robin(2, 8),
                               round_robin(4, 4), round_robin(16, 8)}) {
    for (const Kind kind : kHierarchical) {
      const auto nic_load = [&](const std::string& name) {
        const Cost cost = cost_of(row(kind, name), layout);
        return static_cast<double>(cost.through_nic) / cost.blocks;
      };
      EXPECT_LE(nic_load(chosen(layout, kind, 64 << 20)), 1.06 * nic_load("hierarchical"))
          << name_of(kind) << ", " << layout.ranks() << " ranks";
    }
  }
}

TEST(Catalogue, EveryRowFitsTheSmallestSlot) {
  for (const Algorithm& algorithm : all_algorithms())
    EXPECT_LE(schedule_for(algorithm, TUTTI_MAX_RANKS).widest * kMemberAlignment,
              shm::slot_bytes(TUTTI_MAX_RANKS, true));
}

TEST(Planner, NeverTakesHierarchicalUnaskedOnOneHost) {
  for (const Kind kind : kHierarchical) {
    for (const int ranks : {2, 8, 40}) {
      for (const int bytes : {160, 64 << 20}) EXPECT_NE(chosen(ranks, kind, bytes), "hierarchical");
    }
  }
}

TEST(Planner, TakesFewHopsAndFewLinksOnManyHosts) {
  EXPECT_EQ(chosen(round_robin(128, 8), Kind::all_reduce, 8), "recursive_doubling");
  EXPECT_EQ(chosen(round_robin(128, 8), Kind::all_gather, 1 << 30), "ring");
}

TEST(Planner, WaitsForTheNetworkOnceInASmallCallAndTwiceInAMiddlingOne) {
  for (const Layout& layout : {round_robin(4, 2), round_robin(8, 8), layout_of("aaabbcddddeefff")}) {
    const auto hops = [&](Kind kind, std::uint64_t bytes, DataType type = DataType::float32) {
      return cost_of(row(kind, chosen(layout, kind, bytes, type)), layout).first_across.hops;
    };
    EXPECT_EQ(hops(Kind::all_reduce, 1024), 1) << layout.ranks();
    EXPECT_EQ(chosen(layout, Kind::all_to_all, 1024), "hierarchical") << layout.ranks();
    if (layout.fewest_on_a_host() != layout.most_on_a_host()) continue;
    EXPECT_EQ(hops(Kind::all_reduce, 1024, DataType::bfloat16), 1) << layout.ranks();
    EXPECT_EQ(hops(Kind::all_reduce, 256 << 10), 2) << layout.ranks();
  }
}

TEST(Hierarchical, AllToAllSendsOneMessageToEachOtherHost) {
  const Cost cost = cost_of(row(Kind::all_to_all, "hierarchical"), round_robin(8, 8));
  EXPECT_EQ(cost.first_across.messages, 2 * 7);
  EXPECT_EQ(cost.through_nic, 8 * 56);
}

TEST(Recursive, TakesTheTextbooksRoundsOnAnyNumberOfRanks) {
  for (const int ranks : {2, 3, 7, 8, 12, 64, 100}) {
    const int doublings = std::bit_width(static_cast<unsigned>(ranks)) - 1;
    const bool is_power = std::has_single_bit(static_cast<unsigned>(ranks));
    EXPECT_LE(cost_of(row(Kind::all_reduce, "recursive_doubling"), ranks).first_tile.hops,
              doublings + (is_power ? 0 : 2));
    const Cost halving = cost_of(row(Kind::all_reduce, "halving_doubling"), round_robin(ranks, 1));
    EXPECT_EQ(halving.first_tile.hops, 2 * (doublings + (is_power ? 0 : 1)));
    EXPECT_EQ(halving.through_nic, 2 * (ranks - 1));
  }
}

TEST(Planner, PrefersTheRingToTheTreeInALargeAllReduceBetweenHosts) {
  for (const int hosts : {4, 8, 32}) {
    const Layout layout = round_robin(hosts, 1);
    Planner planner(layout, host::link_cost_within(layout, hosts, true),
                    parse_preferences("", "ring,tree", false));
    EXPECT_STREQ(planner.choose({.count = 1 << 28, .kind = Kind::all_reduce}).name, "ring") << hosts;
    EXPECT_STREQ(planner.choose({.count = 64, .kind = Kind::all_reduce}).name, "tree") << hosts;
  }
}

TEST(Planner, SavesBytesOnASlowNetworkAndHopsOnAFastOne) {
  const auto choice = [](int ethernet_megabits, int rdma_megabits) -> std::string {
    const Layout layout = round_robin(4, 2);
    return Planner(layout, host::link_cost_within(layout, 8, true), {},
                   host::link_cost_between(ethernet_megabits, rdma_megabits))
        .choose({.count = 16 << 10, .kind = Kind::all_reduce})
        .name;
  };
  EXPECT_EQ(choice(1000, 0), "two_level");
  EXPECT_EQ(choice(100'000, 0), "hierarchical_one_shot");
  EXPECT_EQ(choice(1000, 400'000), "hierarchical_one_shot");
  EXPECT_DOUBLE_EQ(host::link_cost_between(25'000, 0).byte_ns, 0.32);
  EXPECT_EQ(host::link_cost_between(0, 0), kBetweenHosts);
}

// The last ones have more hosts than there may be groups, and more ranks on a host than a group may have.
std::vector<Layout> large_layouts() {
  return {round_robin(2, 4),  round_robin(40, 1),  round_robin(129, 1),
          round_robin(16, 8), round_robin(130, 2), round_robin(2, 67)};
}

TEST(Planner, RoundsNarrowFloatsAtMostTwiceBetweenHosts) {
  for (const Layout& layout : large_layouts()) {
    for (const Kind kind : {Kind::reduce, Kind::all_reduce, Kind::reduce_scatter}) {
      for (const int bytes : {4096, 64 << 20}) {
        const std::string name = chosen(layout, kind, bytes, DataType::float8e4m3);
        EXPECT_NE(schedule_for(row(kind, name), layout).group, 0) << name << " on " << layout.ranks();
        if (kind != Kind::all_reduce) {
          EXPECT_NE(chosen(layout, kind, bytes), "two_level");
        }
      }
    }
  }
}

TEST(TwoLevel, IsRightWhereGroupsAreNotHosts) {
  for (const Layout& layout : {round_robin(130, 2), round_robin(2, 67)})
    EXPECT_EQ(find_flaw(claim_of(row(Kind::all_reduce, "two_level"), layout)).value_or(""), "");
}

TEST(TwoLevel, AllReduceLoadsANicNoMoreThanARingDoes) {
  for (const Layout& layout : {round_robin(2, 4), round_robin(40, 1), round_robin(16, 8)}) {
    EXPECT_LE(cost_of(row(Kind::all_reduce, "two_level"), layout).through_nic,
              cost_of(row(Kind::all_reduce, "ring"), layout).through_nic * 1.1)
        << layout.ranks();
  }
}

}  // namespace
}  // namespace tutti
