// What `tutti status` concludes and prints, from snapshots that are made by hand.
#include "tools/status/verdict.hpp"

#include <gmock/gmock.h>

#include "tests/bench/command.hpp"
#include "tools/status/output.hpp"

namespace tutti::tools {
namespace {

using testing::HasSubstr;

Call all_reduce(std::uint32_t number) { return {.number = number, .kind = Kind::all_reduce}; }

// `calls` is the number of collectives that it has begun.
RankSnapshot rank_that_is(Activity activity, std::uint32_t calls = 4) {
  return {.activity = activity,
          .host = "a",
          .pid = 100,
          .progress = CallProgress{.last = all_reduce(calls), .collective = all_reduce(calls)}};
}

RankSnapshot waits_for(int peer, const Call& call = all_reduce(5)) {
  RankSnapshot rank = rank_that_is(Activity::waiting, is_collective(call.kind) ? call.number : 4);
  rank.wait = {.id = 1, .call = call, .peer = peer};
  return rank;
}

RankSnapshot receives_from(int peer) {
  return waits_for(peer, {.number = 1, .root = peer, .kind = Kind::receive});
}

RankSnapshot waits_elsewhere_for(int peer) {
  RankSnapshot rank = rank_that_is(Activity::elsewhere);
  rank.wait = {.id = 1, .call = all_reduce(9), .peer = peer, .elsewhere = 1};
  return rank;
}

std::string verdict(const std::vector<RankSnapshot>& ranks) { return verdict_on({.ranks = ranks}); }

TEST(Verdict, NamesNoCauseIfNoRankWaits) {
  EXPECT_EQ(verdict({rank_that_is(Activity::outside), rank_that_is(Activity::running)}), "no rank waits");
  EXPECT_EQ(verdict({rank_that_is(Activity::outside), rank_that_is(Activity::stopped)}),
            "no rank waits; look at rank 1, which is stopped");
}

TEST(Verdict, FollowsAChainOfWaitsToItsEnd) {
  for (const auto& [last, clause] : std::vector<std::pair<RankSnapshot, std::string>>{
           {rank_that_is(Activity::outside), "which is outside Tutti"},
           {rank_that_is(Activity::stopped, 5), "which is stopped"},
           {rank_that_is(Activity::silent), "which has not answered and may be stopped or unreachable"},
           {rank_that_is(Activity::failed), "which has died or been cut off"},
           {waits_elsewhere_for(-1), "whose process waits in all_reduce #9 of another communicator"}})
    EXPECT_EQ(verdict({waits_for(3), waits_for(0), waits_for(1), last}), "all wait for rank 3, " + clause);
}

TEST(Verdict, CountsTheFindingsThatItLeavesOut) {
  std::vector<RankSnapshot> ranks;
  for (int pair = 0; pair < 11; ++pair) {
    ranks.push_back(receives_from(2 * pair + 1));
    ranks.push_back(rank_that_is(Activity::outside));
  }
  const std::string text = verdict(ranks);
  EXPECT_TRUE(text.ends_with("rank 14 waits for rank 15, which is outside Tutti; and 3 more")) << text;
}

TEST(Verdict, NamesEveryRankThatHasNotReachedTheCollective) {
  const RankSnapshot outside = rank_that_is(Activity::outside);
  EXPECT_EQ(verdict({waits_for(3), outside, rank_that_is(Activity::stopped), outside, waits_for(0)}),
            "all wait for rank 1, rank 3, which are outside Tutti, and rank 2, which is stopped");
}

TEST(Verdict, BlamesNoRankThatABroadcastDoesNotWaitFor) {
  const RankSnapshot outside = rank_that_is(Activity::outside);
  EXPECT_EQ(verdict({outside, waits_for(0, {.number = 5, .kind = Kind::broadcast}), outside}),
            "rank 1 waits for rank 0, which is outside Tutti");
}

TEST(Verdict, KeepsSeparateCausesApart) {
  EXPECT_EQ(verdict({receives_from(1), rank_that_is(Activity::outside), receives_from(3),
                     rank_that_is(Activity::stopped)}),
            "rank 0 waits for rank 1, which is outside Tutti; rank 2 waits for rank 3, which is stopped");
}

TEST(Verdict, NamesACycleOnceAndWithoutTheRanksBehindIt) {
  EXPECT_EQ(verdict({receives_from(2), receives_from(2), waits_for(1)}),
            "ranks wait for each other in a cycle: rank 1 in recv #1 from rank 2, rank 2 for rank 1 in "
            "all_reduce #5");
  EXPECT_EQ(verdict({waits_for(1), waits_elsewhere_for(0)}),
            "ranks wait for each other in a cycle: rank 0 for rank 1 in all_reduce #5, rank 1 for rank 0 in "
            "all_reduce #9 of another communicator");
}

TEST(Verdict, AReceiveFromAnyRankBlamesNone) {
  EXPECT_EQ(verdict({receives_from(TUTTI_ANY_RANK), rank_that_is(Activity::outside)}),
            "rank 0 waits for any rank");
}

TEST(Verdict, NamesTheRanksThatAnInitOrAShrinkLacks) {
  const RankSnapshot init = rank_that_is(Activity::init);
  EXPECT_EQ(verdict({init, init, {}}), "waiting in init for rank 2");
  EXPECT_EQ(verdict_on({.failure = "rank 2 died",
                        .ranks = {rank_that_is(Activity::shrinking), rank_that_is(Activity::outside),
                                  rank_that_is(Activity::failed)}}),
            "the communicator has failed; rank 0 waits in a shrink or grow, so far without rank 1, which is "
            "outside Tutti; look at rank 2, which has died or been cut off");
}

TEST(Activity, OnlyAWaitThatLastsCounts) {
  const auto answer = [](std::uint32_t calls, std::uint64_t wait) {
    return RankStatus{.progress = {.last = all_reduce(calls)}, .wait = {.id = wait}};
  };
  EXPECT_EQ(activity_between(answer(1, 0), answer(1, 0), Seconds(0)), Activity::outside);
  EXPECT_EQ(activity_between(answer(1, 0), answer(2, 0), Seconds(0)), Activity::running);
  EXPECT_EQ(activity_between(answer(1, 7), answer(1, 7), Seconds(0)), Activity::waiting);
  EXPECT_EQ(activity_between(answer(1, 7), answer(1, 9), Seconds(0.01)), Activity::running);
  EXPECT_EQ(activity_between(answer(1, 7), answer(1, 9), Seconds(60)), Activity::waiting);
}

TEST(StatusText, ALargeCommunicatorShowsAFewOfTheRanksThatAreAlike) {
  std::vector<RankSnapshot> ranks(1024, waits_for(700));
  ranks[700] = rank_that_is(Activity::outside);
  const std::string text = status_text({{.ranks = ranks}}, false);
  EXPECT_EQ(test::occurrences(text, "\n"), 8);
  EXPECT_THAT(text, HasSubstr("and 1020 ranks alike, which --all shows: 3-699, 701-1023\n  700 "));
  EXPECT_THAT(text, HasSubstr("Verdict: all wait for rank 700, which is outside Tutti\n"));
  EXPECT_EQ(test::occurrences(status_text({{.ranks = ranks}}, true), "\n"), 1024 + 3);
}

TEST(StatusText, ShowsCallsAndWaitsOnTheGpu) {
  RankSnapshot rank = waits_for(1, all_reduce(2));
  rank.wait.on_gpu = 1;
  rank.progress = {.last = all_reduce(7), .on_gpu = all_reduce(2)};
  const std::string text = status_text({{.ranks = {rank, rank_that_is(Activity::outside)}}}, false);
  EXPECT_THAT(text, HasSubstr("all_reduce #7, GPU all_reduce #2"));
  EXPECT_THAT(text, HasSubstr("for rank 1 in all_reduce #2 on the GPU"));
}

}  // namespace
}  // namespace tutti::tools
