// The simulator, against the textbook's formulas.
#include <gmock/gmock.h>

#include "tools/choice.hpp"
#include "tools/simulate/simulator/predictor.hpp"
#include "tools/units.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {
namespace {

constexpr double kAlpha = 5e-6;
constexpr double kRate = 1e10;
constexpr double kSize = 96 << 20;
constexpr std::uint64_t kSlot = 128 << 10;

Cluster cluster_of(int ranks, int per_host = 1) {
  return {ranks, per_host, {1e-6, 1e-11, {}}, {kAlpha, 1 / kRate, {}}};
}

Predictor predictor_of(Kind kind, std::string_view name, const Cluster& cluster) {
  const Layout layout = cluster.layout();
  return {*algorithms_named(kind, name, layout).at(0), cluster, layout};
}

void expect_seconds(Kind kind, std::string_view name, const Cluster& cluster, double expected,
                    std::uint64_t slot = kWholeBlocks, double tolerance = 1e-9) {
  SCOPED_TRACE(fmt::format("{} {} on {}", name_of(kind), name, cluster.ranks));
  const Predictor predictor = predictor_of(kind, name, cluster);
  EXPECT_NEAR(predictor.in_closed_form(kSize, slot) / expected, 1, tolerance);
  if (cluster.ranks > kMostStepwiseRanks) return;
  EXPECT_NEAR(predictor.step_by_step(kSize, slot, 20000) / expected, 1, tolerance);
}

TEST(Simulator, GivesTheTextbooksFormulasOnAFlatNetwork) {
  for (const int n : {2, 7, 16, 48}) {
    const Cluster flat = cluster_of(n);
    const double block = kSize / n / kRate;
    const double depth = std::ceil(std::log2(n));
    expect_seconds(Kind::all_reduce, "ring", flat, 2 * (n - 1) * (kAlpha + block));
    expect_seconds(Kind::all_reduce, "two_shot", flat, 2 * (kAlpha + (n - 1) * block));
    expect_seconds(Kind::all_reduce, "one_shot", flat, kAlpha + (n - 1) * kSize / kRate);
    for (const Kind kind : {Kind::all_gather, Kind::reduce_scatter}) {
      expect_seconds(kind, "ring", flat, (n - 1) * (kAlpha + block));
      expect_seconds(kind, "tree", flat, depth * kAlpha + (n - 1) * block);
    }
    for (const Kind kind : {Kind::scatter, Kind::gather, Kind::all_to_all})
      expect_seconds(kind, "direct", flat, kAlpha + (n - 1) * block);
    for (const Kind kind : {Kind::broadcast, Kind::reduce})
      expect_seconds(kind, "ring", flat, (n - 1) * (kAlpha + kSlot / kRate) + (kSize - kSlot) / kRate, kSlot);
  }
  expect_seconds(Kind::scatter, "tree", cluster_of(16), 4 * kAlpha + kSize * 15 / 16 / kRate);
  expect_seconds(Kind::all_to_all, "tree", cluster_of(16), 4 * (kAlpha + kSize / 2 / kRate));
  expect_seconds(Kind::all_reduce, "tree", cluster_of(16), 8 * kAlpha + 2 * kSize / kRate, kSlot, 0.02);
}

TEST(Simulator, ARingHidesItsLatenciesBehindItsOtherStripe) {
  constexpr std::uint64_t kTile = 256 << 10;
  expect_seconds(Kind::all_reduce, "ring", cluster_of(8), 2 * 7 * kSize / 8 / kRate, kTile, 0.01);
}

TEST(Simulator, ReachesAHundredThousandRanks) {
  constexpr int n = 131072;
  expect_seconds(Kind::all_reduce, "ring", cluster_of(n), 2 * (n - 1) * (kAlpha + kSize / n / kRate));
  const Predictor tree = predictor_of(Kind::all_reduce, "tree", cluster_of(n));
  EXPECT_NEAR(tree.in_closed_form(0, kSlot), 2 * 17 * kAlpha, 1e-12);
  EXPECT_NEAR(tree.in_closed_form(0x1p40, kSlot) / (0x1p41 / kRate), 1, 1e-3);
}

TEST(Simulator, ARingGoesAtThePaceOfItsSlowestLinkAndIgnoresOthers) {
  const double usual = 2 * 7 * kSize / 8 / kRate;
  Cluster cluster = cluster_of(8);
  cluster.slow_links[{2, 5}] = 10;
  expect_seconds(Kind::all_reduce, "ring", cluster, usual + 14 * kAlpha);
  cluster.slow_links[{2, 3}] = 10;
  expect_seconds(Kind::all_reduce, "ring", cluster, 10 * usual, kWholeBlocks, 0.01);
  cluster = cluster_of(8);
  cluster.slow_ranks[3] = 4;
  expect_seconds(Kind::all_reduce, "ring", cluster, 4 * usual, kWholeBlocks, 0.01);
}

TEST(Simulator, AHostsRanksShareItsNic) {
  const Cluster two_hosts = cluster_of(8, 4);
  expect_seconds(Kind::all_reduce, "hierarchical", two_hosts, kSize / kRate, kSlot, 0.02);
  expect_seconds(Kind::all_reduce, "ring", two_hosts, 1.75 * kSize / kRate, kWholeBlocks, 0.02);
  expect_seconds(Kind::all_to_all, "direct", two_hosts, 4 * kSize / 2 / kRate, kWholeBlocks, 0.02);
}

TEST(Simulator, ARanksOwnWorkIsPaidAtBothEnds) {
  const Cluster host{4, 4, {1e-7, 0, {3e-8, 1e-10}}, {}};
  expect_seconds(Kind::all_reduce, "ring", host, 6 * (1e-7 + 2 * (3e-8 + 1e-10 * kSize / 4)));
}

TEST(Simulator, TheClosedFormStaysNearTheStepsForEveryAlgorithm) {
  for (const Algorithm& algorithm : all_algorithms()) {
    for (const Cluster& cluster : {cluster_of(13), cluster_of(12, 4)}) {
      const Predictor predictor(algorithm, cluster, cluster.layout());
      for (const double bytes : {64.0, 0x1p23}) {
        EXPECT_NEAR(predictor.in_closed_form(bytes, kSlot) / predictor.step_by_step(bytes, kSlot), 1,
                    cluster.ranks_per_host == 1 && !algorithm.is("two_level") ? 0.1 : 0.3)
            << name_of(algorithm.collective) << " " << algorithm.name << " " << cluster.hosts() << " "
            << bytes;
      }
    }
  }
}

TEST(Units, AreReadAsPeopleTypeThem) {
  for (const char* text : {"5us", "5 µs", "5 US", "5000ns", "0.005ms", "5e-6s", " 5usec\r"})
    EXPECT_NEAR(parse_delay("x", text), 5e-6, 1e-18) << text;
  for (const char* text :
       {"10GB/s", "10 gb/s", "80GbE", "10GBps", "80Gb/s", "80Gbit", "80 gbps", "80Gbit/s", "1e10 B/s"})
    EXPECT_DOUBLE_EQ(parse_bandwidth("x", text), 1e10) << text;
  EXPECT_DOUBLE_EQ(parse_bandwidth("x", "2GiB/s"), 0x1p31);
}

TEST(Units, ThatAreMissingOrMakeNoSenseAreRefused) {
  for (const char* text : {"", "5", "-5us", "nan us", "5 weeks", "1e99s"})
    EXPECT_THROW(parse_delay("x", text), Error) << text;
  for (const char* text : {"", "10", "10G", "0GB/s", "-1GB/s", "infGB/s", "10GHz"})
    EXPECT_THROW(parse_bandwidth("x", text), Error) << text;
}

}  // namespace
}  // namespace tutti::tools
