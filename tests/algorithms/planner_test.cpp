#include "algorithms/planner.hpp"

#include <gmock/gmock.h>

#include <set>

#include "tests/algorithms/rows.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr LinkCost kHost{150, 30, 0.08, 64 << 10};
constexpr std::uint64_t kLarge = 16 << 20;

Call call_of(Kind kind, std::uint64_t count, DataType type = DataType::float32, Operator op = Operator::sum) {
  return {count, 1, 0, kind, type, op};
}

Preferences parse(std::string_view text, bool reproducible = false) {
  return parse_preferences("TUTTI_ALGO", text, reproducible);
}

std::string choice(int ranks, const Call& call, std::string_view text = "") {
  return Planner(ranks, kHost, parse(text)).choose(call).name;
}

using Names = std::set<std::string_view>;

// The collective's algorithms in those families, or in any. So a new row changes no test.
Names names_in(Kind collective, const Names& families = {}) {
  Names names;
  for (const Algorithm& algorithm : all_algorithms()) {
    if (algorithm.collective == collective && (families.empty() || families.contains(algorithm.family)))
      names.insert(algorithm.name);
  }
  return names;
}

Names allowed(Kind collective, std::string_view text, bool reproducible = false) {
  Names names;
  std::uint64_t excluded = parse(text, reproducible).excluded;
  for (const Algorithm& algorithm : all_algorithms()) {
    if (algorithm.collective == collective && (excluded & 1) == 0) names.insert(algorithm.name);
    excluded >>= 1;
  }
  return names;
}

std::string refusal(std::string_view text, bool reproducible = false) {
  try {
    parse(text, reproducible);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), tuttiInvalidArgument);
    return error.what();
  }
  return "accepted";
}

TEST(Cost, AgreesWithTheTextbook) {
  const int n = 8;
  EXPECT_EQ(cost_of(row(Kind::all_reduce, "ring"), n).first_tile,
            (CostTerms{2 * (n - 1), 4 * (n - 1), 5 * (n - 1), 5 * (n - 1)}));
  EXPECT_EQ(cost_of(row(Kind::all_reduce, "two_shot"), n).first_tile,
            (CostTerms{2, 4 * (n - 1), 4 * (n - 1) + 1, 3 * (n - 1) + 2}));
  // Every block but the first is read back from the output to be sent on.
  EXPECT_EQ(cost_of(row(Kind::all_gather, "tree"), n).first_tile,
            (CostTerms{3, 2 * 3, 2 * (n - 1) + (n - 2), 2 * (n - 1) + (n - 2)}));
  EXPECT_EQ(cost_of(row(Kind::all_reduce, "tree"), 15).first_tile.hops, 2 * 3);
}

TEST(Cost, AChainPaysForItsLengthOnlyOnce) {
  const Cost chain = cost_of(row(Kind::broadcast, "ring"), 8);
  const LinkCost link_cost{100, 10, 1, 1024};
  const double first = 7 * (100 + 2 * (10 + 1024));
  EXPECT_EQ(chain.nanoseconds(call_of(Kind::broadcast, 1024, DataType::int8), link_cost), first);
  EXPECT_EQ(chain.nanoseconds(call_of(Kind::broadcast, 2 * 1024 + 5, DataType::int8), link_cost),
            first + 2 * (10 + 1024) + 2 * (10 + 5));
}

TEST(Planner, TakesOneShotForSmallAllReducesAndTwoShotForLarge) {
  for (const int ranks : {3, 4, 5, 6, 7, 8, 16}) {
    Planner planner(ranks, kHost, {});
    for (int again = 0; again < 2; ++again) {
      EXPECT_STREQ(planner.choose(call_of(Kind::all_reduce, 2)).name, "one_shot") << ranks << " ranks";
      EXPECT_STREQ(planner.choose(call_of(Kind::all_reduce, kLarge)).name, "two_shot") << ranks << " ranks";
    }
  }
}

TEST(Planner, LetsTheRootWriteOnceWhereALinkMulticasts) {
  LinkCost multicasting = kHost;
  multicasting.multicasts = true;
  const Call call = call_of(Kind::broadcast, kLarge);
  EXPECT_STRNE(Planner(8, kHost, {}).choose(call).name, "one_shot");
  EXPECT_STREQ(Planner(8, multicasting, {}).choose(call).name, "one_shot");
}

TEST(Cost, RanksThatShareCoresPayForEachOthersWork) {
  const Cost pairs = cost_of(row(Kind::all_to_all, "direct"), 6);
  const Call call = call_of(Kind::all_to_all, 100, DataType::int8);
  const double alone = 2 * 5 * (10 + 100);
  EXPECT_EQ(pairs.nanoseconds(call, {0, 10, 1, 1024}), alone);
  EXPECT_EQ(pairs.nanoseconds(call, {0, 10, 1, 1024, false, 2}), 3 * alone);
}

TEST(Planner, TakesATreeForLatencyAndARingForBandwidth) {
  for (const Kind kind : {Kind::broadcast, Kind::reduce}) {
    EXPECT_EQ(choice(64, call_of(kind, 2)), "tree");
    EXPECT_EQ(choice(64, call_of(kind, 16 * kLarge)), "ring");
  }
  EXPECT_EQ(choice(64, call_of(Kind::all_reduce, 2), "ring,tree"), "tree");
}

TEST(Planner, AvoidsDirectAbove32RanksUnlessToldOtherwise) {
  EXPECT_EQ(choice(32, call_of(Kind::all_to_all, kLarge)), "direct");
  for (const int ranks : {33, 1024}) {
    Planner planner(ranks, kHost, {});
    for (const Algorithm& algorithm : all_algorithms()) {
      for (const std::uint64_t count : {std::uint64_t{1}, kLarge}) {
        const Algorithm& chosen = planner.choose(call_of(algorithm.collective, count));
        EXPECT_EQ(chosen.collective, algorithm.collective);
        EXPECT_STRNE(chosen.family, "direct");
      }
    }
    EXPECT_EQ(choice(ranks, call_of(Kind::all_to_all, 1), "direct"), "direct");
  }
}

TEST(Planner, RoundsNarrowFloatsOnceWhereAllowed) {
  for (const Kind kind : {Kind::reduce, Kind::all_reduce, Kind::reduce_scatter}) {
    Planner planner(40, kHost, {});
    for (int index = 0; index < kDataTypes; ++index) {
      const auto type = static_cast<DataType>(index);
      const bool narrow = name_of(type).ends_with("float16") || name_of(type).starts_with("float8");
      for (const Operator op : {Operator::sum, Operator::prod, Operator::avg, Operator::premul_sum}) {
        EXPECT_EQ(planner.choose(call_of(kind, 100, type, op)).single_pass, narrow) << name_of(type);
      }
      EXPECT_FALSE(planner.choose(call_of(kind, 100, type, Operator::max)).single_pass);
      EXPECT_FALSE(planner.choose(call_of(kind, 100, type, Operator::min)).single_pass);
    }
    EXPECT_EQ(choice(40, call_of(kind, 100, DataType::bfloat16), "ring"), "ring");
  }
}

TEST(Planner, ChoosesTheSameWhateverCameBefore) {
  Planner used(12, kHost, {});
  for (std::uint64_t count = 1; count < kLarge; count *= 8) {
    for (const Kind kind : {Kind::reduce, Kind::all_reduce, Kind::all_gather}) {
      for (const DataType type : {DataType::int8, DataType::float8e4m3, DataType::float64}) {
        EXPECT_EQ(used.choose(call_of(kind, count, type)).name, choice(12, call_of(kind, count, type)));
      }
    }
  }
}

TEST(Planner, CanBeMadeToChooseAnyRow) {
  for (const Algorithm& algorithm : all_algorithms()) {
    const Preferences only = parse(std::string(name_of(algorithm.collective)) + ":" + algorithm.name);
    for (const int ranks : {1, 2, 50}) {
      EXPECT_EQ(&Planner(ranks, kHost, only).choose(call_of(algorithm.collective, 9)), &algorithm);
    }
  }
}

TEST(Planner, PassesOverMessagesTooWideForASlot) {
  const LinkCost narrow{150, 30, 0.08, 256};
  const Call call = call_of(Kind::all_to_all, 1);
  EXPECT_STREQ(Planner(64, narrow, {}).choose(call).name, "direct");
  EXPECT_THROW(Planner(64, narrow, parse("ring")).choose(call), Error);
}

TEST(Preferences, BlankOrAutoAllowsAll) {
  for (const char* text : {"", "  ", ",", "auto", " AUTO\n"}) EXPECT_EQ(parse(text), Preferences{});
}

TEST(Preferences, IgnoreCaseSpacesAndHyphens) {
  EXPECT_EQ(parse(" RING "), parse("ring"));
  EXPECT_EQ(parse("All-Reduce : Tree; alltoall=ring,"), parse("all_reduce:tree,all_to_all:ring"));
  EXPECT_EQ(parse("One-Shot"), parse("one_shot"));
}

TEST(Preferences, AGlobalNameAppliesWhereverItExists) {
  EXPECT_EQ(allowed(Kind::all_reduce, "direct"), names_in(Kind::all_reduce, {"direct"}));
  EXPECT_EQ(allowed(Kind::all_reduce, "two_shot"), Names{"two_shot"});
  EXPECT_EQ(allowed(Kind::gather, "two_shot"), names_in(Kind::gather));
  EXPECT_EQ(allowed(Kind::reduce, "hierarchical"), names_in(Kind::reduce, {"hierarchical"}));
  EXPECT_EQ(allowed(Kind::gather, "hierarchical"), names_in(Kind::gather));
  EXPECT_EQ(allowed(Kind::gather, "ring,tree"), names_in(Kind::gather, {"ring", "tree"}));
}

TEST(Preferences, ACollectivesOwnEntryWinsInAnyOrder) {
  for (const char* text : {"ring,gather:tree", "gather:tree,ring"}) {
    EXPECT_EQ(allowed(Kind::gather, text), names_in(Kind::gather, {"tree"}));
    EXPECT_EQ(allowed(Kind::scatter, text), names_in(Kind::scatter, {"ring"}));
  }
  EXPECT_EQ(allowed(Kind::gather, "ring,gather:auto"), names_in(Kind::gather));
}

TEST(Preferences, AnUnknownNameIsRefusedWithTheValidOnes) {
  EXPECT_THAT(refusal("rnig"),
              AllOf(StartsWith("TUTTI_ALGO: \"rnig\" is not an algorithm. Use one of: auto, "),
                    EndsWith("; for one collective, write all_reduce:tree.")));
  for (const Algorithm& algorithm : all_algorithms()) {
    const std::string collective(name_of(algorithm.collective));
    for (const std::string& text : {refusal("rnig"), refusal(collective + ":rnig")})
      EXPECT_THAT(text, AllOf(HasSubstr(algorithm.family), HasSubstr(algorithm.name)));
  }
  EXPECT_THAT(refusal("gather:one_shot"),
              AllOf(StartsWith("TUTTI_ALGO: \"one_shot\" is not an algorithm for gather. Use one of: auto, "),
                    Not(HasSubstr(", one_shot"))));
  EXPECT_EQ(refusal("send:ring"),
            "TUTTI_ALGO: \"send\" is not a collective. Use one of: broadcast, scatter, gather, reduce, "
            "all_gather, all_reduce, reduce_scatter, all_to_all.");
  for (const char* text : {"gather:", ":ring", "gather", "-", "gather:ring:tree"}) {
    EXPECT_NE(refusal(text), "accepted") << text;
  }
}

TEST(Preferences, ReproducibleRestrictsOnlyReductions) {
  EXPECT_EQ(allowed(Kind::all_reduce, "", true), names_in(Kind::all_reduce, {"direct"}));
  EXPECT_EQ(allowed(Kind::reduce_scatter, "ring,direct", true), names_in(Kind::reduce_scatter, {"direct"}));
  EXPECT_EQ(allowed(Kind::all_gather, "", true), names_in(Kind::all_gather));
  EXPECT_EQ(allowed(Kind::all_gather, "all_gather:ring", true), names_in(Kind::all_gather, {"ring"}));
  EXPECT_THAT(
      refusal("all_reduce:tree", true),
      AllOf(StartsWith("TUTTI_ALGO: \"all_reduce:tree\" makes all_reduce round at every hop, which "
                       "TUTTI_REPRODUCIBLE forbids. Unset that, or give all_reduce one of: auto, direct, "),
            HasSubstr(", two_shot"), Not(HasSubstr(", ring"))));
  EXPECT_NE(refusal("ring", true), "accepted");
}

}  // namespace
}  // namespace tutti
