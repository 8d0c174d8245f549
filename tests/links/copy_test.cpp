// The copy methods, and the choice among them, with made-up costs in place of timings.
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "transport/copy_chooser.hpp"

namespace tutti {
namespace {

using enum CopyMethod;
constexpr std::array kMethods{vector, string, stream, single, swap};
constexpr CopyMethods kAllMethods = 0b11111;
constexpr std::size_t kTile = 128 << 10;

TEST(Copy, MovesExactlyItsBytesByEveryMethodAtAnyOffset) {
  std::vector<std::byte> source(3 * 4096);
  for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i * 7 + i / 251);
  for (const CopyMethod method : kMethods) {
    for (const std::size_t bytes : {0, 1, 511, 512, 575, 4096, 8191}) {
      for (std::size_t offset = 0; offset < 130; ++offset) {
        std::vector<std::byte> expected(source.size(), std::byte{0xee});
        std::vector<std::byte> found = expected;
        std::copy_n(&source[offset * 5 % 67], bytes, &expected[offset]);
        copy_bytes(method, &found[offset], &source[offset * 5 % 67], bytes, source.data());
        ASSERT_EQ(found, expected) << static_cast<int>(method) << ", " << bytes << " bytes at " << offset;
      }
    }
  }
}

// What a tile costs by each method, in nanoseconds.
using Costs = std::array<int, kMethods.size()>;

// Makes calls of 8 tiles. Returns their cost as a multiple of the least possible.
double run(CopyChooser& chooser, const Costs& costs, int tiles) {
  double total = 0;
  for (int tile = 0; tile < tiles; ++tile) {
    const CopyChoice choice = chooser.next(kTile, 8 * kTile);
    const int cost = costs.at(static_cast<std::size_t>(choice.method));
    total += cost;
    if (choice.timed) chooser.record(choice.method, std::chrono::nanoseconds(cost), kTile);
  }
  return total / tiles / std::ranges::min(costs);
}

TEST(CopyChooser, FindsTheCheapestMethodAgainWheneverTheCostsChange) {
  CopyChooser chooser(kAllMethods, bit_of(single), vector);
  for (const auto& [best, costs] : {std::pair{stream, Costs{2200, 2200, 1000, 1500, 1400}},
                                    {vector, Costs{1000, 1100, 2000, 1600, 1100}},
                                    {single, Costs{3000, 3000, 1200, 1000, 2000}},
                                    {swap, Costs{3000, 1300, 1500, 2000, 1000}},
                                    {string, Costs{3000, 1000, 2000, 2000, 1200}}}) {
    run(chooser, costs, 5000);
    EXPECT_EQ(chooser.best(), best);
    EXPECT_LT(run(chooser, costs, 50'000), 1.03);
  }
}

TEST(CopyChooser, SoonUndoesAChoiceThatAnInterruptMade) {
  constexpr Costs kUsual{1000, 2000, 2000, 2000, 2000};
  CopyChooser chooser(bit_of(vector) | bit_of(stream), 0, vector);
  run(chooser, kUsual, 100);
  while (chooser.best() == vector) run(chooser, {1'000'000, 2000, 2000, 2000, 2000}, 1);
  run(chooser, kUsual, 8 * CopyChooser::kTimedCopies);
  EXPECT_EQ(chooser.best(), vector);
}

struct FirstTrial {
  int tiles_before = 0;  // by the best method, the timed ones included
  int untimed = 0;       // by the rival
};
// Makes calls of 20 tiles until the rival is first timed.
FirstTrial first_trial(CopyMethod best, CopyMethod rival, CopyMethods caching) {
  CopyChooser chooser(bit_of(best) | bit_of(rival), caching, best);
  FirstTrial trial;
  for (CopyChoice choice; !(choice = chooser.next(kTile, 20 * kTile)).timed || choice.method != rival;)
    ++(choice.method == rival ? trial.untimed : trial.tiles_before);
  return trial;
}

TEST(CopyChooser, RunsAMethodThatGainsFromTheCachesForAWholeCallBeforeItTimesIt) {
  EXPECT_EQ(first_trial(vector, single, bit_of(single)).untimed, 20);
}

TEST(CopyChooser, DoesNotJudgeSuchAMethodByTheFirstCall) {
  EXPECT_GE(first_trial(vector, stream, bit_of(vector)).tiles_before, 40);
  EXPECT_LT(first_trial(vector, stream, 0).tiles_before, 20);
}

TEST(CopyChooser, LetsARivalBringSharedMemoryIntoTheCachesBeforeItTimesIt) {
  EXPECT_EQ(first_trial(stream, vector, 0).untimed, 8);
  EXPECT_EQ(first_trial(vector, swap, 0).untimed, 4);
  EXPECT_EQ(first_trial(vector, stream, 0).untimed, 0);
}

TEST(CopyChoosers, TakeAForcedMethodWhereverItIsOfferedAndThenTimeNothing) {
  CopyChoosers choosers(stream, 0);
  for (int tile = 0; tile < 1000; ++tile) {
    const CopyChoice choice = choosers.chooser_for(Kind::send, kTile, kAllMethods).next(kTile, kTile);
    ASSERT_TRUE(choice.method == stream && !choice.timed);
    ASSERT_EQ(choosers.chooser_for(Kind::send, kTile, bit_of(vector)).next(kTile, kTile).method, vector);
  }
}

}  // namespace
}  // namespace tutti
