// The parts of the benchmark that need no ranks: options, plans, formulas and test data.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "bench/parse.hpp"
#include "bench/plan.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename Action>
std::string refusal(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

Machine machine_with(int cores, int gpus) {
  Machine machine;
  machine.cores = cores;
  machine.free_bytes = 16ULL << 30;
  machine.gpus.assign(gpus, {"card", 8ULL << 30});
  return machine;
}

TEST(Sizes, AreReadAsPeopleTypeThem) {
  const std::vector<std::pair<const char*, std::size_t>> cases = {
      {"8", 8},           {"8B", 8},         {"64K", 65536},         {"64kb", 65536},
      {"1m", 1048576},    {"1MiB", 1048576}, {" 1 Mi ", 1048576},    {"1.5M", 1572864},
      {"8G", 8589934592}, {"1e3", 1000},     {"1,048,576", 1048576}, {"4_096", 4096},
      {"64 bytes", 64},   {"1024", 1024}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_size("-b", text), bytes) << text;
}

TEST(Sizes, ThatMakeNoSenseAreRefusedByOption) {
  for (const char* text :
       {"", "K", "-8", "8X", "1MM", "1,024K", "1,5", ",024", "nan", "inf", "99999999T", "4 8"})
    EXPECT_THAT(refusal([&] { parse_size("-e", text); }), testing::StartsWith("-e: ")) << text;
}

TEST(WholeNumbers, AreDecimalAndMayMarkTheirThousands) {
  EXPECT_EQ(parse_whole("-n", "010", 1, 99), 10);
  for (const char* text : {"100000", "100,000", "100_000", "1e5", " 100000\r"})
    EXPECT_EQ(parse_whole("-n", text, 1, 100'000), 100'000) << text;
  for (const char* text : {"", "2,4", "1k", "-1", "100001"})
    EXPECT_THAT(refusal([&] { parse_whole("-n", text, 0, 100'000); }), HasSubstr("from 0 to 100000")) << text;
}

TEST(Sizes, ArePrintedExactly) {
  EXPECT_EQ(size_text(65536), "64K");
  EXPECT_EQ(size_text(65532), "65532");
  EXPECT_EQ(size_text(1536 << 10), "1536K");
  EXPECT_EQ(size_text(3ULL << 30), "3G");
}

TEST(Lists, TakeOtherSpellingsAndDropRepeats) {
  EXPECT_THAT(parse_types("-d", "float, Half,double,bfloat16,int,f8e4m3,fp32"),
              ElementsAre(DataType::float32, DataType::float16, DataType::float64, DataType::bfloat16,
                          DataType::int32, DataType::float8e4m3));
  EXPECT_THAT(parse_operators("-o", "mulsum,min"), ElementsAre(Operator::premul_sum, Operator::min));
  EXPECT_THAT(parse_collectives("AllReduce,all-to-all"), ElementsAre(Kind::all_reduce, Kind::all_to_all));
  EXPECT_THAT(parse_algorithms("--algo", "all"),
              testing::UnorderedElementsAre("auto", "ring", "tree", "direct", "one_shot", "two_shot",
                                            "hierarchical", "two_level", "hierarchical_one_shot", "recursive",
                                            "recursive_doubling", "halving_doubling"));
  EXPECT_THAT(parse_numbers("-r", "2, all", "rank", 3), ElementsAre(2, 0, 1));
  EXPECT_EQ(parse_types("-d", "all").size(), 12);
}

TEST(Lists, RefuseWhatIsNotInThem) {
  EXPECT_THAT(refusal([] { parse_operators("-o", "sum,xor"); }),
              HasSubstr("-o: \"xor\" is not one of sum, prod"));
  EXPECT_THAT(refusal([] { parse_collectives("send"); }), HasSubstr("not one of broadcast"));
  EXPECT_THAT(refusal([] { parse_types("-d", ","); }), HasSubstr("empty"));
  for (const char* text : {"-1", "4", "0-2", "1x", "99999999999"})
    EXPECT_THAT(refusal([&] { parse_numbers("-r", text, "rank", 4); }), HasSubstr("0 to 3")) << text;
}

TEST(Bandwidth, FollowsNcclTests) {
  // 250,000 float32 on 4 ranks in a millisecond: {algbw, busbw}, in the order of Kind.
  const std::vector<std::pair<double, double>> expected = {{1, 1}, {4, 3},   {4, 3}, {1, 1},
                                                           {4, 3}, {1, 1.5}, {4, 3}, {4, 3}};
  for (int kind = 0; kind < kCollectives; ++kind) {
    Result result;
    result.cell = {{.count = 250'000, .kind = static_cast<Kind>(kind), .type = DataType::float32}, 4};
    result.batch_means = {9, 1e-3, 1e-4};
    EXPECT_DOUBLE_EQ(result.algbw(), expected[kind].first) << kKindNames[kind];
    EXPECT_DOUBLE_EQ(result.busbw(), expected[kind].second) << kKindNames[kind];
  }
}

TEST(Percentiles, AreSamplesByNearestRank) {
  std::vector<double> samples(200);
  std::iota(samples.rbegin(), samples.rend(), 1);
  EXPECT_EQ(percentile(samples, 0), 1);
  EXPECT_EQ(percentile(samples, 50), 100);
  EXPECT_EQ(percentile(samples, 99), 198);
  EXPECT_EQ(percentile(samples, 100), 200);
  EXPECT_EQ(percentile(std::vector<double>{3, 7, 5}, 99), 7);
}

TEST(Plans, ByDefaultSuitTheMachine) {
  const Plan plan = make_plan({}, machine_with(1, 0), false);
  EXPECT_EQ(plan.processes(), 2);
  EXPECT_EQ(plan.cells.size(), 8 * 3 * 8);
  EXPECT_EQ(make_plan({}, machine_with(6, 0), false).ranks, 6);
  EXPECT_EQ(make_plan({}, machine_with(96, 0), false).ranks, 8);
  EXPECT_EQ(make_plan({}, machine_with(96, 4), false).processes(), 4);
  const Plan shared = make_plan({}, machine_with(96, 1), false);
  EXPECT_THAT(shared.gpus, ElementsAre(0, 0));
  EXPECT_EQ(shared.processes(), 1);
}

TEST(Plans, UnderALauncherTakeItsSizeAndAGpuByLocalRank) {
  Request request;
  request.job = LaunchedJob{.launcher = "Slurm", .rank = 6, .ranks = 1000, .local_rank = 1, .local_ranks = 2};
  const Plan plan = make_plan(request, machine_with(2, 4), false);
  EXPECT_EQ(plan.processes(), 1000);
  EXPECT_EQ(plan.gpus.at(6), 1);
  EXPECT_EQ(make_plan(request, machine_with(2, 1), false).gpus.at(6), 0) << "each rank may see only its own";
}

TEST(Plans, RoundSizesToWholeElementsWithoutRepeats) {
  Request request;
  request.collectives = "all_gather";
  request.algorithms = "ring";
  request.ranks = 3;
  request.min_bytes = "0";
  request.max_bytes = "100";
  std::vector<std::size_t> sizes;
  for (const Cell& cell : make_plan(request, machine_with(2, 0), false).cells) sizes.push_back(cell.bytes());
  EXPECT_THAT(sizes, ElementsAre(12, 24, 60));
}

TEST(Plans, CountEveryRankOnASharedGpuAgainstItsMemory) {
  Request request;
  request.min_bytes = "3G";
  request.ranks = 2;
  EXPECT_THAT(refusal([&] { make_plan(request, machine_with(2, 1), false); }),
              HasSubstr("needs 12.0 GiB of GPU 0"));
  EXPECT_EQ(refusal([&] { make_plan(request, machine_with(2, 2), false); }), "");
}

template <typename Number>
std::vector<Number> input_of(const Pattern& pattern, int rank, std::size_t count) {
  std::vector<Number> input(count);
  pattern.write_input(rank, std::as_writable_bytes(std::span(input)));
  return input;
}

template <typename Number>
std::uint64_t wrong_in(const Pattern& pattern, const std::vector<Number>& output) {
  return pattern.count_wrong(0, std::as_bytes(std::span(output)));
}

TEST(Patterns, ShowAMissingOrDoubledRankEvenInANarrowType) {
  constexpr int kRanks = 200;  // more than int8 can count
  const Pattern pattern({.count = kRanks, .kind = Kind::all_reduce, .type = DataType::int8}, kRanks, 1);
  const auto plus = [&](std::vector<std::int8_t> sum, int rank, int times) {
    const auto input = input_of<std::int8_t>(pattern, rank, kRanks);
    for (int at = 0; at < kRanks; ++at) sum[at] += times * input[at];
    return sum;
  };
  std::vector<std::int8_t> sum(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) sum = plus(sum, rank, 1);
  EXPECT_EQ(wrong_in(pattern, sum), 0);
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_GT(wrong_in(pattern, plus(sum, rank, -1)), 0) << rank;
    EXPECT_GT(wrong_in(pattern, plus(sum, rank, 1)), 0) << rank;
  }
}

TEST(Patterns, ShowMisplacedStaleAndUnwrittenData) {
  constexpr std::size_t kCount = 2 * 4093;  // whole periods
  const Call call{.count = kCount, .kind = Kind::all_gather, .type = DataType::int64};
  const Pattern pattern(call, 2, 1);
  auto output = input_of<std::int64_t>(pattern, 0, kCount);
  const auto second = input_of<std::int64_t>(pattern, 1, kCount);
  output.insert(output.end(), second.begin(), second.end());
  EXPECT_EQ(wrong_in(pattern, output), 0);
  EXPECT_EQ(wrong_in(Pattern(call, 2, 2), output), 2 * kCount);
  for (const std::size_t shift : {std::size_t{1}, std::size_t{4096}, kCount}) {
    auto shifted = output;
    std::rotate(shifted.begin(), shifted.begin() + shift, shifted.end());
    EXPECT_EQ(wrong_in(pattern, shifted), 2 * kCount) << shift;
  }
  pattern.poison(0, std::as_writable_bytes(std::span(output)));
  EXPECT_EQ(wrong_in(pattern, output), 2 * kCount);
}

TEST(Patterns, SumToTheSameBitsInEitherOrder) {
  constexpr int kRanks = 37;
  const Pattern pattern({.count = 100, .kind = Kind::all_reduce, .type = DataType::float32}, kRanks, 1);
  for (const bool reversed : {false, true}) {
    std::vector<float> sum(100);
    for (int step = 0; step < kRanks; ++step) {
      const auto input = input_of<float>(pattern, reversed ? kRanks - 1 - step : step, sum.size());
      for (std::size_t at = 0; at < sum.size(); ++at) sum[at] += input[at];
    }
    EXPECT_EQ(wrong_in(pattern, sum), 0);
  }
}

}  // namespace
}  // namespace tutti::bench
