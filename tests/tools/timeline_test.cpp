// Tests of the timelines that `tutti explain` shows.
#include <gmock/gmock.h>

#include <sstream>

#include "tools/explain/render.hpp"
#include "tools/simulate/simulator/cluster.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {
namespace {

// From the definitions of the collectives alone.
Numbers defined_output(Kind kind, const std::vector<Numbers>& inputs, int rank, int root) {
  if (!uses_output(kind, rank == root)) return {};
  const auto share = [&](const Numbers& all) {
    const auto length = std::ssize(all) / std::ssize(inputs);
    return input_per_rank(kind) ? Numbers(all.begin() + rank * length, all.begin() + (rank + 1) * length)
                                : all;
  };
  if (kind == Kind::broadcast || kind == Kind::scatter) return share(inputs[root]);
  Numbers output(reduces(kind) ? share(inputs[0]).size() : 0);
  for (const Numbers& input : inputs) {
    const Numbers part = share(input);
    if (reduces(kind)) {
      std::ranges::transform(output, part, output.begin(), std::plus());
    } else {
      output.insert(output.end(), part.begin(), part.end());
    }
  }
  return output;
}

template <typename Check>
void for_each_timeline(std::initializer_list<int> rank_counts, Check check) {
  for (const Algorithm& algorithm : all_algorithms()) {
    for (const int ranks : rank_counts) {
      SCOPED_TRACE(fmt::format("{} {} on {}", name_of(algorithm.collective), algorithm.name, ranks));
      const Cluster cluster{ranks, algorithm.is_hierarchical() ? 3 : ranks, {}, {}};
      check(timeline_of(algorithm, cluster.layout(), ranks / 2, usual_input(algorithm.collective, ranks)));
    }
  }
}

TEST(Timeline, EndsWithWhatTheCollectiveIsDefinedToGive) {
  for_each_timeline({2, 3, 4, 7, 8}, [](const Timeline& timeline) {
    const std::vector<Numbers> inputs = usual_input(timeline.collective(), timeline.ranks());
    for (int rank = 0; rank < timeline.ranks(); ++rank) {
      Numbers output;
      for (const Piece& piece : timeline.result[rank])
        output.insert(output.end(), piece.numbers.begin(), piece.numbers.end());
      EXPECT_EQ(output, defined_output(timeline.collective(), inputs, rank, timeline.root));
      EXPECT_THAT(timeline.rounds.back().held[rank], testing::IsSupersetOf(timeline.result[rank]));
    }
  });
}

TEST(Timeline, NoRankSendsAContributionBeforeTheRoundAfterItCame) {
  for_each_timeline({2, 5, 8}, [](const Timeline& timeline) {
    std::map<std::pair<int, int>, std::uint32_t> known;  // by rank and block
    for (const Round& round : timeline.rounds) {
      for (const Transfer& transfer : round.transfers) {
        for (const Piece& piece : transfer.pieces)
          EXPECT_EQ(piece.from & ~known[std::pair(transfer.from, piece.block)], 0U);
      }
      for (int rank = 0; rank < timeline.ranks(); ++rank) {
        for (const Piece& piece : round.held[rank]) known[{rank, piece.block}] |= piece.from;
      }
    }
  });
}

TEST(Narration, FitsEightyColumnsAndUpToEightRanksTakeALineEach) {
  for_each_timeline({4, 8, 17}, [](const Timeline& timeline) {
    std::istringstream text(render_text(timeline));
    bool after_a_rank = false;
    for (std::string line; std::getline(text, line);) {
      EXPECT_LE(width_of(line), 80) << line;
      EXPECT_FALSE(timeline.ranks() <= 8 && after_a_rank && line.starts_with("   ")) << line;
      after_a_rank = line.starts_with("  rank");
    }
  });
}

}  // namespace
}  // namespace tutti::tools
