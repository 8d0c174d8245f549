// `tutti tune`, and the profiles that it writes.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "algorithms/cost.hpp"
#include "bench/tune/fit.hpp"
#include "src/host/link_cost.hpp"
#include "tests/bench/command.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::test {
namespace {

// The cost model's own times for counts below `end`, as if they had been measured.
template <typename... LinkCosts>
std::vector<bench::Result> modelled_results(const Layout& layout, std::uint64_t end,
                                            const LinkCosts&... link_costs) {
  std::vector<bench::Result> results;
  for (const Algorithm& row : all_algorithms()) {
    for (std::uint64_t count = 2; count < end && !has_root(row.collective); count *= 8) {
      bench::Result& result = results.emplace_back();
      result.cell = {{.count = count, .kind = row.collective, .type = DataType::float32}, layout.ranks()};
      result.algorithm_used = row.name;
      result.batch_means = {cost_of(row, layout).nanoseconds(result.cell.call, link_costs...) / 1e9};
    }
  }
  return results;
}

TEST(Tune, FindsTheConstantsBehindTheTimes) {
  const Layout layout(std::vector{0, 0, 0, 1, 1, 1});
  const LinkCost within{200, 40, 0.05, 128 << 10};
  const LinkCost between{9000, 1500, 0.7};
  const auto results = modelled_results(layout, 1 << 20, within, between);
  const bench::Fit fit = bench::fit_profile(results, layout, {.slot_bytes = within.slot_bytes});
  EXPECT_LT(fit.median_error, 0.01);
  EXPECT_NEAR(fit.profile.between_hosts.value_or(LinkCost{}).hop_ns, between.hop_ns, 450);
  EXPECT_NEAR(fit.profile.between_hosts.value_or(LinkCost{}).byte_ns, between.byte_ns, 0.035);
}

TEST(Tune, FindsTheConstantsOfGpusWithTheirSlotSize) {
  const LinkCost gpus{1500, 300, 0.002, 48 * std::uint64_t{40960}};
  const auto results = modelled_results(8, 1 << 26, gpus);
  const Profile profile = bench::fit_gpu_profile(results, 8, gpus.slot_bytes).profile;
  EXPECT_FALSE(profile.within_host || profile.between_hosts);
  EXPECT_NEAR(profile.between_gpus.value_or(LinkCost{}).hop_ns, gpus.hop_ns, 75);
  EXPECT_NEAR(profile.between_gpus.value_or(LinkCost{}).message_ns, gpus.message_ns, 15);
}

TEST(Tune, NeverGivesACostOfZero) {
  for (const auto& [name, cost] : kProfileCosts) {
    LinkCost within{200, 40, 0.05, 128 << 10};
    within.*cost = 0;
    const auto results = modelled_results(4, 1 << 20, within);
    const LinkCost fitted = bench::fit_profile(results, 4, within).profile.within_host.value_or(LinkCost{});
    EXPECT_GT(fitted.*cost, 1e-6) << name;
    // The cost that stands in may not contradict the times.
    within.*cost = fitted.*cost;
    const auto predicted = modelled_results(4, 1 << 20, within);
    for (std::size_t i = 0; i < results.size(); ++i)
      EXPECT_LT(predicted[i].seconds() / results[i].seconds(), 1.051) << name;
  }
}

TEST(Tune, LeavesOutTheLinksThatASlowNetworkHides) {
  const Layout layout(std::vector{0, 0, 1, 1});
  const LinkCost within{120, 15, 0.025, 128 << 10};
  const auto results = modelled_results(layout, 1 << 20, within, LinkCost{40000, 17000, 8});
  const Profile profile = bench::fit_profile(results, layout, within).profile;
  EXPECT_FALSE(profile.within_host);
  EXPECT_NEAR(profile.between_hosts.value_or(LinkCost{}).byte_ns, 8, 0.4);
}

TEST(Tune, RefusesTimesThatTheModelDoesNotExplain) {
  const LinkCost within{200, 40, 0.05, 128 << 10};
  auto results = modelled_results(4, 1 << 20, within);
  EXPECT_NO_THROW(bench::refuse_poor_fit(bench::fit_profile(results, 4, within), bench::kMaxErrorPercent));
  for (std::size_t i = 0; i < results.size(); ++i) results[i].batch_means[0] *= 1 << (i % 5);
  EXPECT_THROW(bench::refuse_poor_fit(bench::fit_profile(results, 4, within), bench::kMaxErrorPercent),
               Error);
}

TEST(Tune, SaysNothingOfLinksThatItDidNotTime) {
  const std::vector<bench::Result> results{
      {{{.count = 8, .kind = Kind::all_reduce}, 2}, "ring", "tcp", 1, {1e-5}, {}}};
  const Profile apart = bench::fit_profile(results, Layout(std::vector{0, 1}), {.slot_bytes = 1024}).profile;
  EXPECT_TRUE(apart.between_hosts && !apart.within_host);
  const Profile together = bench::fit_profile(results, 2, {.slot_bytes = 1024}).profile;
  EXPECT_TRUE(together.within_host && !together.between_hosts);
}

TEST(Tune, CountsTheCellsInWhichTheChoiceWasGood) {
  const auto result = [](std::uint64_t count, const char* asked, const char* used, double seconds) {
    return bench::Result{{{.count = count}, 2, false, asked}, used, "shm", 1, {seconds}, {}};
  };
  EXPECT_THAT(
      bench::verdict_on_auto(std::vector{result(1, "auto", "ring", 1.05), result(1, "tree", "tree", 1),
                                         result(2, "auto", "ring", 1.2), result(2, "tree", "tree", 1)}),
      testing::EndsWith("1 of 2 cells"));
}

class Profiles : public testing::Test {
 protected:
  ~Profiles() override { std::filesystem::remove(path); }

  [[nodiscard]] Outcome choose() const {
    return run(COMMAND_PATH,
               std::string("bench all_reduce --memory host -n 4 -b 8K -e 8K --algo auto") + kBriefly,
               {"TUTTI_PROFILE=" + path});
  }
  const std::string path = testing::TempDir() + "tutti-profile-" + std::to_string(getpid()) + ".json";
};

TEST_F(Profiles, ThatTuneWritesCanBeUsed) {
  std::ofstream(path) << "not a profile";
  const Outcome outcome = run(COMMAND_PATH, "tune -n 2 --max-error 1000 -o " + path + kBriefly);
  ASSERT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, testing::HasSubstr("replaced whole"));
  EXPECT_TRUE(read_profile(path).within_host);
  EXPECT_EQ(choose().status, 0);
}

TEST_F(Profiles, KeepTheSectionsThatTuneDidNotFit) {
  const Profile earlier{LinkCost{1e9, 1e9, 1e9}, LinkCost{4, 5, 6}, LinkCost{7, 8, 9}};
  std::ofstream(path) << text_of(earlier);
  ASSERT_EQ(run(COMMAND_PATH, "tune -n 2 -e 64 --max-error 1000 -o " + path + kBriefly).status, 0);
  const Profile later = read_profile(path);
  EXPECT_NE(later.within_host, earlier.within_host);
  EXPECT_EQ(later.between_hosts, earlier.between_hosts);
  EXPECT_EQ(later.between_gpus, earlier.between_gpus);
}

TEST_F(Profiles, OfVersionOneSteerTheChoice) {
  for (const auto& [constants, choice] : {std::pair{R"("hop_ns": 1e6, "byte_ns": 0)", "one_shot"},
                                          std::pair{R"("hop_ns": 0, "byte_ns": 9)", "two_shot"}}) {
    std::ofstream(path) << "\xef\xbb\xbf{\r\n\t// by hand\r\n"
                        << R"("format": "tutti-profile", "version": 1, "within_host": {"message_ns": 0, )"
                        << constants << "}}\r\n";
    EXPECT_THAT(choose().out, testing::HasSubstr(choice));
  }
}

TEST_F(Profiles, WithAMisspeltKeyAreRefusedWithTheRightOne) {
  for (const auto& [right, wrong, advice] :
       {std::tuple{"between_hosts", "between_host", "Write \"between_hosts\""},
        {"between_gpus", "Between-GPUs", "Write \"between_gpus\""},
        {"byte_ns", "bytes_ns", "Write \"byte_ns\""},
        {"hop_ns", "hop_us", "Write \"hop_ns\""},
        {"version", "verison", "Write \"version\""},
        {"format", "fromat", "Write \"format\""},
        {"between_hosts", "network",
         "Its keys are format, version, within_host, between_hosts, between_gpus"},
        {"hop_ns", "latency", "Its keys are hop_ns, message_ns, byte_ns"}}) {
    std::string text = text_of({LinkCost{1, 2, 3}, LinkCost{4, 5, 6}, LinkCost{7, 8, 9}});
    std::ofstream(path) << text.replace(text.find(right), std::strlen(right), wrong);
    EXPECT_THAT(choose().err, testing::HasSubstr(std::string("unknown key \"") + wrong + "\". " + advice));
  }
}

TEST_F(Profiles, WithZerosFromAnEarlierTuneGetTheBuiltInCosts) {
  std::ofstream(path) << text_of({LinkCost{}, LinkCost{36000, 0, 8}});
  const Profile profile = read_profile(path);
  const LinkCost built_in = host::link_cost_within(2, 2, true);
  EXPECT_EQ(profile.within_host, (LinkCost{built_in.hop_ns, built_in.message_ns, built_in.byte_ns}));
  EXPECT_EQ(profile.between_hosts, (LinkCost{36000, kBetweenHosts.message_ns, 8}));
}

// No measured times fit exactly.
TEST_F(Profiles, AreLeftAloneAfterAPoorFit) {
  const Profile earlier{LinkCost{1, 2, 3}, LinkCost{4, 5, 6}};
  std::ofstream(path) << text_of(earlier);
  const Outcome outcome = run(COMMAND_PATH, "tune -n 2 -e 4K --max-error 0 -o " + path + kBriefly);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, testing::HasSubstr("the fit is poor"));
  EXPECT_EQ(read_profile(path), earlier);
}

TEST_F(Profiles, ThatAreBadAreRefusedWithTheReason) {
  for (const auto& [text, reason] :
       {std::pair{"[]", "did not write it"},
        {R"({"format": "tutti-profile", "version": 2})", "newer Tutti"},
        {R"({"format": "tutti-profile", "version": 1, "within_host": {}})", "\"hop_ns\" is missing"},
        {R"({"format": "tutti-profile", "version": 1, "within_host": {"hop_ns": "5"}})",
         "\"hop_ns\": type must be number"},
        {R"({"format": "tutti-profile", "version": 1})", "neither within_host nor between_hosts"},
        {R"({"format": "tutti-profile", "version": 1, "within_host": 5})", "within_host must be an object"},
        {R"({"format": "tutti-profile", "version": 1, "within_host": {"hop_ns": -1}})",
         "hop_ns of within_host is negative"},
        {"{\n\"version\": 1,}", "writes: parse error at line 2"},
        {"", "it is empty"}}) {
    std::ofstream(path) << text;
    EXPECT_THAT(choose().err, testing::AllOf(testing::HasSubstr(path), testing::HasSubstr(reason)));
  }
}

}  // namespace
}  // namespace tutti::test
