// Every type and operator gives the defined bits.
#include <map>
#include <mutex>
#include <set>

#include "tests/conformance/script.hpp"

namespace tutti::conformance {
namespace {

using test::Layout;
using test::Member;

constexpr std::array kFloats{tuttiFloat16,  tuttiFloat32,    tuttiFloat64,
                             tuttiBfloat16, tuttiFloat8e4m3, tuttiFloat8e5m2};
constexpr std::array kNarrowFloats{tuttiFloat16, tuttiBfloat16, tuttiFloat8e4m3, tuttiFloat8e5m2};
constexpr std::array kIntegers{tuttiInt8, tuttiUint8, tuttiInt32, tuttiUint32, tuttiInt64, tuttiUint64};

// Each combination once, with placement and alignment varying along the way.
Script table(std::span<const Kind> kinds, std::span<const tuttiDataType_t> types, std::span<const Op> ops,
             Values values, std::size_t count = 333) {
  Script script;
  for (const Kind kind : kinds) {
    for (const Op op : ops) {
      for (const tuttiDataType_t type : types) {
        const int turn = static_cast<int>(script.size());
        script.push_back({.kind = kind,
                          .count = count,
                          .type = type,
                          .op = op,
                          .values = values,
                          .in_place = static_cast<std::uint64_t>(turn / 5),
                          .skew = turn / 7 % 2});
      }
    }
  }
  return script;
}

int several_ranks() { return std::min(5, effort().most_ranks); }

TEST(Reference, KnowsPublishedBitPatterns) {
  struct Known {
    tuttiDataType_t type;
    double value;
    Bits bits;
  };
  for (const auto& [type, value, bits] :
       std::initializer_list<Known>{{tuttiFloat16, 1, 0x3c00},
                                    {tuttiFloat16, -65504, 0xfbff},
                                    {tuttiFloat16, 0x1p-24, 0x0001},
                                    {tuttiBfloat16, 3.140625, 0x4049},
                                    {tuttiFloat8e4m3, 448, 0x7e},
                                    {tuttiFloat8e4m3, 0x1p-9, 0x01},
                                    {tuttiFloat8e5m2, 57344, 0x7b},
                                    {tuttiFloat32, 0.1F, 0x3dcccccd},
                                    {tuttiFloat64, 0.1, 0x3fb999999999999a}}) {
    EXPECT_EQ(kFormats.at(type).encode(value), bits) << value;
    EXPECT_EQ(kFormats.at(type).decode(bits), value);
  }
  EXPECT_EQ(kFormats[tuttiFloat16].rounded(2049), 2048);
  EXPECT_EQ(kFormats[tuttiFloat16].rounded(2051), 2052);
  EXPECT_EQ(kFormats[tuttiFloat16].rounded(4095), 4096);
  EXPECT_TRUE(kFormats[tuttiFloat8e4m3].is_nan(0xff));
  EXPECT_FALSE(kFormats[tuttiFloat8e5m2].is_nan(0x7c));
}

class Reductions : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, Reductions,
                         testing::Values("auto", "ring", "tree", "one_shot", "two_shot", "hierarchical",
                                         "two_level", "hierarchical_one_shot", "recursive_doubling",
                                         "halving_doubling"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(Reductions, AreExactForEveryTypeAndOperator) {
  Script script = table(kReductions, kIntegers, kOps, Values::exact);
  std::ranges::copy(table(kReductions, kFloats, kOps, Values::exact), std::back_inserter(script));
  for (const int ranks : {1, 2, several_ranks()})
    play({ranks, Layout::threads, GetParam()}, ranks > 2 && !kSanitized ? script : thinned(script, ranks));
}

TEST_P(Reductions, GiveEveryRankTheSameBitsRunAfterRun) {
  const Script script =
      thinned(table(std::array{Kind::all_reduce}, kFloats,
                    std::array{Op::sum, Op::prod, Op::avg, Op::premul_immediate}, Values::inexact, 2001),
              1, std::min(effort().thinning, 5));
  std::mutex mutex;
  std::map<std::size_t, std::set<Pattern>> outputs;
  for (const Layout layout : {Layout::threads, Layout::one_thread}) {
    play({several_ranks(), layout, GetParam()}, script, [&](std::size_t call, int, const Part& part) {
      const std::lock_guard lock(mutex);
      outputs[call].emplace(part.output().begin(), part.output().end());
    });
  }
  for (std::size_t call = 0; call < script.size(); ++call)
    EXPECT_EQ(outputs[call].size(), 1U) << script[call];
}

TEST_P(Reductions, AverageTheLargestValuesWithoutOverflow) {
  const Script script = table(kReductions, kFloats, std::array{Op::avg}, Values::huge);
  for (const int ranks : {3, std::min(8, effort().most_ranks)})
    play({ranks, Layout::threads, GetParam()}, thinned(script, ranks, std::min(effort().thinning, 5)));
}

TEST_P(Reductions, KeepNanFromAnyRank) {
  play({3, Layout::threads, GetParam()},
       thinned(table(std::array{Kind::all_reduce}, kFloats, std::array{Op::min, Op::max, Op::sum},
                     Values::with_nan),
               0, std::min(effort().thinning, 5)));
}

TEST(AutomaticChoice, RoundsNarrowFloatsOnce) {
  // These sums are exact in float32, so the order of reducing does not matter.
  for (const std::size_t count : {std::size_t{3}, std::size_t{4099}, effort().large_bytes / 32 + 1}) {
    play({several_ranks()},
         thinned(table(kReductions, kNarrowFloats, std::array{Op::sum, Op::avg}, Values::single_pass, count),
                 0, count > 4099 ? 5 : std::min(effort().thinning, 5)));
  }
}

TEST(Reproducible, ReducesInRankOrderAtEverySize) {
  const test::Setting reproducible("TUTTI_REPRODUCIBLE", "1");
  Script script = thinned(table(kReductions, kFloats, kOps, Values::single_pass), 0);
  for (const Kind kind : kReductions) {
    for (const std::size_t count : {std::size_t{1}, effort().large_bytes / 16 + 1})
      script.push_back(
          {.kind = kind, .count = count, .type = tuttiFloat32, .values = Values::single_pass, .root = 1});
  }
  for (const int ranks : {3, std::min(7, effort().most_ranks)}) play({ranks}, script);
}

TEST(Reproducible, HasOneNan) {
  const test::Setting reproducible("TUTTI_REPRODUCIBLE", "1");
  const Script script =
      table(std::array{Kind::all_reduce}, kFloats, std::array{Op::sum, Op::max}, Values::with_nan);
  std::map<tuttiDataType_t, std::set<Bits>> nans;
  play({3, Layout::one_thread}, script, [&](std::size_t call, int, const Part& part) {
    const Format& format = script[call].format();
    for (std::size_t at = 0; at < part.output().size(); at += format.size) {
      const Bits bits = format.load(&part.output()[at]);
      if (format.is_nan(bits)) nans[script[call].type].insert(bits);
    }
  });
  for (const tuttiDataType_t type : kFloats) EXPECT_EQ(nans[type].size(), 1U) << kFormats.at(type).name;
}

TEST(PreMulSum, ReadsAnImmediateScalarOnceAndAResidentOneAtEachCall) {
  with_each_rank({2}, [](Member& me, Workspace& workspace) {
    float immediate = me.rank == 0 ? 2 : 3;
    float* resident = workspace.put(std::vector{immediate});
    tuttiRedOp_t read_once{};
    tuttiRedOp_t read_each_time{};
    ASSERT_OK(
        tuttiRedOpCreatePreMulSum(&read_once, &immediate, tuttiFloat32, tuttiScalarHostImmediate, me.comm));
    ASSERT_OK(tuttiRedOpCreatePreMulSum(&read_each_time, resident, tuttiFloat32, tuttiScalarDevice, me.comm));
    const float* input = workspace.put(std::vector{me.rank == 0 ? 1.0F : 10.0F});
    float* output = workspace.put(std::vector{0.0F});
    const auto sum_with = [&](tuttiRedOp_t op) {
      EXPECT_OK(tuttiAllReduce(input, output, 1, tuttiFloat32, op, me.comm, workspace.stream()));
      return workspace.get(output, 1).front();
    };
    EXPECT_EQ(sum_with(read_each_time), 32);
    immediate = 7;
    workspace.set(resident, immediate);
    EXPECT_EQ(sum_with(read_once), 32);
    EXPECT_EQ(sum_with(read_each_time), 77);
    EXPECT_OK(tuttiRedOpDestroy(read_once, me.comm));
    EXPECT_OK(tuttiRedOpDestroy(read_each_time, me.comm));
  });
}

}  // namespace
}  // namespace tutti::conformance
