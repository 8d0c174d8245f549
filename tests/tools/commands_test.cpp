// `tutti explain`, `simulate` and `report`, from outside. The manual's test covers their usual output.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "tests/bench/command.hpp"
#include "transport/shm/links.hpp"

namespace tutti::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

class Learning : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directory(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  [[nodiscard]] std::string saved(const std::string& name, const std::string& text) const {
    std::ofstream(folder_ + name) << text;
    return folder_ + name;
  }

  static std::string output_of(const std::string& arguments) {
    const Outcome outcome = run(COMMAND_PATH, arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }
  static json simulated(const std::string& arguments) {
    return json::parse(output_of("simulate --json - " + arguments));
  }

  static void expect_refusal(const std::string& arguments, const std::string& cause) {
    const Outcome outcome = run(COMMAND_PATH, arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(cause)) << arguments;
  }

  static json real_run() {
    static const json run = json::parse(output_of(
        std::string("bench all_reduce -n 2 -b 8 -e 16 --algo ring --memory host --json -") + kBriefly));
    return run;
  }

 private:
  std::string folder_ = fmt::format("{}tutti-learn-{}/", testing::TempDir(), getpid());
};

TEST_F(Learning, SimulateWritesJsonThatSaysItIsSimulated) {
  const json answer =
      simulated("all_reduce --algo ring -n 48 --bytes 96M --latency 5us --bandwidth 10GB/s --slot none");
  EXPECT_EQ(answer["simulated"], true);
  EXPECT_EQ(answer["results"][0]["algorithm"], "ring");
  EXPECT_NEAR(answer["results"][0]["seconds"], 2 * 47 * (5e-6 + (2 << 20) / 1e10), 1e-12);
}

TEST_F(Learning, TheLibrarysSlotsAreLargerBesideANetwork) {
  const auto slot = [](int ranks_per_host) {
    return simulated(fmt::format("--algo ring -n 4 --slot library --ranks-per-host {}",
                                 ranks_per_host))["results"][0]["slot_bytes"];
  };
  EXPECT_EQ(slot(4), shm::slot_bytes(4, false));
  EXPECT_EQ(slot(2), shm::slot_bytes(2, true));
}

TEST_F(Learning, TheTreeWinsBelowTheCrossoverAndTheRingAbove) {
  const json crossover = simulated("--algo ring,tree -n 16")["crossovers"].at(0);
  EXPECT_EQ(crossover["faster_below"], "tree");
  const auto ring_over_tree = [&](double factor) {
    const json results = simulated(
        fmt::format("--algo ring,tree -n 16 -b {}", factor * crossover["bytes"].get<double>()))["results"];
    return results[0]["seconds"].get<double>() / results[1]["seconds"].get<double>();
  };
  EXPECT_GT(ring_over_tree(0.5), 1);
  EXPECT_LT(ring_over_tree(2), 1);
}

TEST_F(Learning, AProfileGivesTheLinksOfOneHost) {
  const std::string profile = saved("profile.json", R"({"format": "tutti-profile", "version": 1,
      "within_host": {"hop_ns": 200, "message_ns": 50, "byte_ns": 0.25}})");
  const json answer = simulated("--algo ring -n 4 -b 4000 --profile " + profile);
  EXPECT_NEAR(answer["results"][0]["seconds"], 6 * (200 + 2 * (50 + 0.25 * 1000)) * 1e-9, 1e-15);
  expect_refusal(fmt::format("simulate --profile {0} --json {0}", profile), "is the profile");
}

TEST_F(Learning, ExplainTakesOnesOwnNumbers) {
  EXPECT_THAT(output_of("explain reduce --algo tree -r 2 --input [[1,-2],[0.5,4],[7,8]]"),
              HasSubstr("Result\n  rank 0   .  .\n  rank 1   .  .\n  rank 2 8.5 10\n"));
}

TEST_F(Learning, BadArgumentsAreRefusedByName) {
  expect_refusal("explain all", "name one");
  expect_refusal("explain scatter --algo hierarchical", "direct, ring, tree");
  expect_refusal("explain broadcast -n 4 --root 4", "no rank 4");
  expect_refusal("explain -n 33", "--ranks");
  expect_refusal("explain --input 1,2;3", "as long");
  expect_refusal("explain --input 1,x", "\"x\" is not a number");
  expect_refusal("explain scatter --input 1,2,3;4,5,6", "evenly");
  expect_refusal("simulate --latency 5", "--latency");
  expect_refusal("simulate --slow-rank 8:2", "no rank");
  expect_refusal("simulate --slow-link 1-1:2", "--slow-link");
  expect_refusal("simulate --intra-latency 1us", "--ranks-per-host");
  expect_refusal("simulate --algo two_shot -n 4096", "links that can be simulated");
  expect_refusal("report /no/such.json", "/no/such.json");
  expect_refusal("report " + saved("table.txt", "size time"), "table.txt");
}

TEST_F(Learning, ReportComparesTheRowsThatRunsShare) {
  json slower = real_run();
  slower["results"].erase(1);
  slower["results"][0]["time_us"] = 3 * slower["results"][0]["time_us"].get<double>();
  const std::string base = saved("a.json", "\xEF\xBB\xBF" + real_run().dump(2));
  EXPECT_THAT(output_of(fmt::format("report {} {}", base, saved("b.json", slower.dump()))),
              HasSubstr("B takes 3.00 times as long as A: the geometric mean of 1 rows."));
  expect_refusal(fmt::format("report {0} --html {0}", base), "is one of the runs");
  slower["format_version"] = 2;
  expect_refusal("report " + saved("new.json", slower.dump()), "format_version is 2");
}

TEST_F(Learning, ReportReadsAnEditedRunOrNamesTheField) {
  json edited = real_run();
  edited["results"][0]["op"] = "SUM";
  edited["results"][0]["requested"] = " ring ";
  EXPECT_THAT(output_of(fmt::format("report {} {}", saved("a.json", real_run().dump()),
                                    saved("b.json", "// after the upgrade\r\n" + edited.dump(1, '\t')))),
              HasSubstr("B takes 1.00 times as long as A: the geometric mean of 2 rows."));
  edited["results"][1]["time_us"] = "n/a";
  expect_refusal("report " + saved("c.json", edited.dump()), "c.json: \"time_us\": type must be number");
}

TEST_F(Learning, SimulateTakesSeveralSlowRanksAndLinks) {
  EXPECT_THAT(
      output_of("simulate ring --slow-rank 1:2 --slow_rank 3:4x --slow-link 0,5:3 --slow-link 6-7:5"),
      HasSubstr("Rank 1 is 2 times slower\nRank 3 is 4 times slower\nThe link between ranks 0 and 5 is 3 "
                "times slower\nThe link between ranks 6 and 7 is 5 times slower\n"));
}

TEST_F(Learning, HostsAndLabelsStayText) {
  json named = real_run();
  named["host"] = "</script><b>";
  named["label"] = "=1+\"2\"\x1b[2J";
  const std::string file = saved("named.json", named.dump());
  EXPECT_THAT(output_of("report " + file), Not(HasSubstr("\x1b")));
  EXPECT_THAT(output_of("report --csv - " + file), HasSubstr(R"(,"</script><b>","'=1+""2"")"));
  EXPECT_THAT(output_of("report --html - " + file), HasSubstr(R"("\u003c/script>\u003cb>")"));
}

}  // namespace
}  // namespace tutti::test
