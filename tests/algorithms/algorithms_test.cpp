#include <gtest/gtest.h>

#include <bit>
#include <set>

#include "algorithms/cost.hpp"
#include "algorithms/tiling.hpp"
#include "algorithms/verifier.hpp"
#include "tests/algorithms/rows.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti {
namespace {

class EveryAlgorithm : public testing::TestWithParam<int> {
 protected:
  static const Algorithm& algorithm() { return all_algorithms()[GetParam()]; }

  static void expect_right(int ranks, int root) {
    EXPECT_EQ(
        find_flaw(claim_of(algorithm(), ranks, has_root(algorithm().collective) ? root : 0)).value_or(""), "")
        << ranks << " ranks, root " << root;
  }
};

INSTANTIATE_TEST_SUITE_P(Catalogue, EveryAlgorithm,
                         testing::Range(0, static_cast<int>(all_algorithms().size())),
                         [](const auto& test) { return title_of(all_algorithms()[test.param]); });

TEST_P(EveryAlgorithm, IsRightForUpTo64Ranks) {
  for (int ranks = 1; ranks <= 64; ++ranks) {
    std::set<int> roots{0};
    if (has_root(algorithm().collective)) {
      roots.insert({ranks / 3, ranks - 1});
      for (int root = 0; ranks <= 12 && root < ranks; ++root) roots.insert(root);
    }
    for (const int root : roots) expect_right(ranks, root);
  }
}

TEST_P(EveryAlgorithm, IsRightForLargerCounts) {
  expect_right(100, 67);
  // Only trees change shape around a power of two, and the others take far longer to run.
  if (algorithm().family != std::string_view("tree")) return;
  for (const int ranks : {127, 129, 256}) expect_right(ranks, ranks * 2 / 3);
}

TEST_P(EveryAlgorithm, CostsTheSameWhenAllRanksAreFollowed) {
  Algorithm in_full = algorithm();
  in_full.properties &= ~kSymmetric;
  for (const int ranks : {1, 2, 3, 7, 8, 21}) {
    EXPECT_EQ(cost_of(algorithm(), ranks).first_tile, cost_of(in_full, ranks).first_tile)
        << ranks << " ranks";
  }
}

std::vector<Algorithm> family(std::string_view name) {
  std::vector<Algorithm> rows;
  std::ranges::copy_if(all_algorithms(), std::back_inserter(rows),
                       [&](const Algorithm& algorithm) { return algorithm.family == name; });
  return rows;
}

using Side = std::span<const Place> (*)(const Step&);
std::set<int> peers_named(const Schedule& schedule, Side side, int ranks) {
  std::set<int> peers;
  for (const Step& step : schedule.steps) {
    for (int repeat = 0; repeat < step.repeats; ++repeat)
      for_peers(side(step), repeat, ranks, [&](int peer) { peers.insert(peer); });
  }
  return peers;
}

TEST(Catalogue, HasEveryCollectiveInEveryFamily) {
  for (const char* name : {"ring", "tree", "direct"}) {
    std::set<Kind> collectives;
    for (const Algorithm& algorithm : family(name)) collectives.insert(algorithm.collective);
    EXPECT_EQ(collectives.size(), kCollectives) << name;
  }
}

TEST(Catalogue, RingsHearOnlyFromThePreviousRankAndSendOnlyToTheNext) {
  for (const Algorithm& ring : family("ring")) {
    for (const int ranks : {2, 3, 7, 64}) {
      for (int rank = 0; rank < ranks; ++rank) {
        const Schedule schedule = schedule_for(ring, ranks, rank, has_root(ring.collective) ? 1 : 0);
        std::set<int> non_neighbours = peers_named(schedule, sources_of, ranks);
        non_neighbours.erase((rank + ranks - 1) % ranks);
        std::set<int> receivers = peers_named(schedule, destinations_of, ranks);
        receivers.erase((rank + 1) % ranks);
        non_neighbours.merge(receivers);
        EXPECT_TRUE(non_neighbours.empty()) << title_of(ring) << ", rank " << rank << " of " << ranks;
      }
    }
  }
}

TEST(Catalogue, TreesHaveLogarithmicDepthAndDegree) {
  for (const Algorithm& tree : family("tree")) {
    for (const int ranks : {2, 3, 7, 8, 9, 100, 1024}) {
      const int levels = static_cast<int>(std::bit_width(ranks - 1U));
      const int passes = tree.collective == Kind::all_reduce ? 2 : 1;
      const Cost cost = cost_of(tree, ranks);
      EXPECT_LE(cost.first_tile.hops, passes * levels) << title_of(tree) << ", " << ranks << " ranks";
      EXPECT_LE(cost.later_tile.messages, passes * 2 * levels) << title_of(tree) << ", " << ranks << " ranks";
    }
  }
}

TEST(Catalogue, DirectAlgorithmsReduceInASinglePassInOneHopOrTwo) {
  for (const Algorithm& direct : family("direct")) {
    EXPECT_TRUE(direct.single_pass);
    const bool one_hop = is_one_of(direct.name, {"direct", "one_shot"});
    EXPECT_LE(cost_of(direct, 9).first_tile.hops, one_hop ? 1 : 2) << title_of(direct);
  }
}

TEST(Catalogue, NoRankHasChildrenInBothHalvesOfTheDoubleTree) {
  // Three neighbours in one tree and one in the other, each sent to and heard from.
  for (int ranks = 2; ranks <= 64; ++ranks) {
    EXPECT_LE(cost_of(row(Kind::all_reduce, "tree"), ranks).later_tile.messages, 8) << ranks << " ranks";
  }
}

TEST(Catalogue, RingAllReduceIsFiveRecordsAtAnySize) {
  for (const int ranks : {3, 8, 1024}) {
    EXPECT_EQ(schedule_for(row(Kind::all_reduce, "ring"), ranks, 2).steps.size(), 5);
  }
}

TEST(Catalogue, APairHasAChannelOfItsOwn) {
  for (const int peer : {0, 5}) {
    const Schedule send = pair_schedule(Kind::send, peer);
    const Schedule receive = pair_schedule(Kind::receive, peer);
    EXPECT_EQ(send.steps.at(0).sources[0].where, Where::input);
    EXPECT_EQ(peers_named(send, destinations_of, 8), std::set{peer});
    EXPECT_EQ(peers_named(receive, sources_of, 8), std::set{peer});
    EXPECT_EQ(receive.steps.at(0).destinations[0].where, Where::output);
    EXPECT_EQ(send.lanes.at(0).channel, kPairChannel);
    EXPECT_EQ(receive.lanes.at(0).channel, kPairChannel);
  }
}

// True if the tiles, in order, follow each other from the first byte to the last, whole elements in each, and
// `widest` of them fit a slot.
bool covers(const Call& call, int blocks, int widest, std::uint64_t slot_bytes, std::uint64_t total) {
  const Tiling tiling = tiling_for(call, blocks, widest, slot_bytes);
  std::uint64_t covered = 0;
  for (int block = 0; block < blocks; ++block) {
    for (std::uint64_t tile = 0; tile < tiling.tiles; ++tile) {
      const std::uint64_t length = tiling.length(block, tile);
      if (length > 0 && tiling.offset(block, tile) != covered) return false;
      if (length % size_of(call.type) != 0 || length > tiling.pitch(tile)) return false;
      if (tiling.pitch(tile) > tiling.tile || widest * tiling.tile > slot_bytes) return false;
      covered += length;
    }
  }
  return covered == total;
}

void expect_covered(std::uint64_t count, DataType type, int blocks, int widest, std::uint64_t slot_bytes) {
  const std::uint64_t bytes = count * size_of(type);
  EXPECT_TRUE(covers({count, 1, 0, Kind::all_reduce, type}, blocks, widest, slot_bytes, bytes) &&
              covers({count, 1, 0, Kind::all_to_all, type}, blocks, widest, slot_bytes, bytes * blocks))
      << count << " " << name_of(type) << ", " << blocks << " blocks, " << widest << " wide";
}

TEST(Tiling, CoversAnyCountExactlyOnce) {
  for (std::uint64_t count = 0; count <= 700; ++count) {
    for (const DataType type : {DataType::int8, DataType::float16, DataType::float64}) {
      for (const int blocks : {1, 2, 3, 7, 16}) {
        for (const int widest : {1, 3, 5, 16}) expect_covered(count, type, blocks, widest, 256);
      }
    }
  }
}

TEST(Tiling, WithEqualTilesHasAsManyAndTheLastIsShortByUnderAPageForEach) {
  for (const std::uint64_t slot_bytes : {128 << 10, 254 << 10}) {
    for (std::uint64_t count = 1; count < 20 * slot_bytes; count += 997) {
      const Tiling before = tiling_for({.count = count}, 1, 1, slot_bytes);
      Tiling after = before;
      equalize_tiles(after);
      ASSERT_LE(after.tile, slot_bytes);
      ASSERT_EQ(div_up(count, after.tile), before.tiles);
      ASSERT_LT(after.longest(0) - after.longest(after.tiles - 1), after.tiles * 4096) << count;
    }
  }
}

TEST(Tiling, CoversCountsPast32Bits) {
  for (const std::uint64_t count : {(1ULL << 31) + 1, (1ULL << 32) - 1, 1ULL << 32, (5ULL << 32) + 13}) {
    for (const int blocks : {1, 7}) {
      expect_covered(count, DataType::int8, blocks, 3, 1 << 22);
      expect_covered(count, DataType::float64, blocks, 1, 1 << 26);
    }
  }
}

}  // namespace
}  // namespace tutti
