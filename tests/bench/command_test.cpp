// The real command, from its arguments to its output, its exit status and the processes that it leaves.
#include "tests/bench/command.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kEndless =
    "bench all_reduce --memory host -n 3 -e 8 --iters 10000000 --batches 10000000";

Outcome bench(const std::string& arguments, const Words& settings = {}) {
  return run(COMMAND_PATH, std::string("bench --memory host") + kBriefly + " " + arguments, settings);
}

Words corruption(const std::string& kind) {
  return {"LD_PRELOAD=" CORRUPTING_SHIM_PATH, "ASAN_OPTIONS=verify_asan_link_order=0", "CORRUPTION=" + kind};
}

Words column(const Outcome& outcome, std::size_t place) {
  Words values;
  for (const Words& row : rows_of(outcome.out)) values.push_back(row.at(place));
  return values;
}
enum Column { kSize = 0, kAlgorithm = 6, kTransport, kWrong };

std::string contents(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

pid_t pid_of_rank(Command& command, int rank) {
  const std::string& header = command.read_until("# time is");
  const std::string lead = fmt::format("rank {}: pid ", rank);
  const std::size_t at = header.find(lead);
  if (at == std::string::npos) fail(tuttiInternalError, "no {} in:\n{}", lead, header);
  return std::stoi(header.substr(at + lead.size()));
}

TEST(Command, GivesItsVersionAndItsUsage) {
  EXPECT_EQ(run(COMMAND_PATH, "--version").out,
            fmt::format("tutti {}.{}.{}\n", TUTTI_MAJOR, TUTTI_MINOR, TUTTI_PATCH));
  EXPECT_THAT(run(COMMAND_PATH, "bench --help").out, HasSubstr("--algo"));
  const Outcome bare = run(COMMAND_PATH, "");
  EXPECT_EQ(bare.status, 2);
  EXPECT_THAT(bare.err, HasSubstr("bench"));
}

TEST(Table, ShowsEveryCollectiveAsRingTreeAndDirect) {
  const Outcome outcome = bench("-n 2 -b 64K -e 64K");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.err, "");
  for (const std::string name : {"broadcast", "scatter", "gather", "reduce", "all_gather", "all_reduce",
                                 "reduce_scatter", "all_to_all"})
    EXPECT_THAT(outcome.out, HasSubstr("# " + name + ", float32"));
  const Words algorithms = column(outcome, kAlgorithm);
  ASSERT_EQ(algorithms.size(), 24);
  for (std::size_t row = 0; row < 24; ++row)
    EXPECT_THAT(algorithms[row], testing::StartsWith(Words{"ring", "tree", "direct"}[row % 3]));
  EXPECT_EQ(column(outcome, kSize), Words(24, "64K"));
  EXPECT_EQ(column(outcome, kTransport), Words(24, "shm"));
  EXPECT_EQ(column(outcome, kWrong), Words(24, "0"));
}

TEST(Html, IsAPageWithTheRunsRowsAndItsLabelAsText) {
  const Outcome outcome = bench("broadcast -b 4321K -e 4321K --algo tree --html - --label </script>x");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("</html>"), HasSubstr("4424704"),
                                          testing::Not(HasSubstr("</script>x"))));
}

TEST(Table, HasNoWrongElementInAnyTypeOperatorRootOrPlacement) {
  for (const std::string options : {"-n 2 -r 1", "-n 5 -r 3 --in-place --one-process", "-n 1"}) {
    const Outcome outcome = bench("-b 1000 -e 1000 -d all -o all " + options);
    EXPECT_EQ(outcome.status, 0) << options << outcome.err;
    EXPECT_EQ(column(outcome, kWrong), Words(3 * (5 + 3 * 6) * 12, "0")) << options;
  }
}

TEST(Table, FollowsTheEnvironmentsAlgorithmUnlessOneIsGiven) {
  const Words setting = {"TUTTI_ALGO=broadcast:tree,reduce:ring"};
  EXPECT_THAT(column(bench("broadcast reduce -n 2 -e 8", setting), kAlgorithm), ElementsAre("tree", "ring"));
  EXPECT_THAT(column(bench("gather reduce -n 2 -e 8 --algo direct,two_shot", setting), kAlgorithm),
              ElementsAre("direct", testing::StartsWith("direct/"), "two_shot"));
}

TEST(Progress, ShowsOnATerminal) {
  const Descriptor master(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  ASSERT_EQ(unlockpt(master.get()), 0);
  const Descriptor terminal(open(ptsname(master.get()), O_WRONLY | O_NOCTTY | O_CLOEXEC));
  const Outcome outcome =
      Command(COMMAND_PATH, words_of(std::string("bench gather --memory host -n 2 -e 8") + kBriefly), {},
              terminal.get())
          .finish();
  ASSERT_EQ(outcome.status, 0);
  EXPECT_EQ(occurrences(outcome.out, "\r"), 0);
  ASSERT_EQ(write(terminal.get(), "$", 1), 1);
  std::string shown;
  for (char letter = 0; read(master.get(), &letter, 1) == 1 && letter != '$';) shown += letter;
  EXPECT_THAT(shown, HasSubstr("[3/3] gather 8 direct"));
  EXPECT_THAT(shown, testing::EndsWith("\r\033[K"));
}

TEST(Options, ThatCannotWorkAreRefusedWithTheCause) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"allreduse", "\"allreduse\" is not one of"},
      {"-n 0", "--ranks"},
      {"-b 1G -e 1M", "-b 1G is larger than -e 1M"},
      {"-f 1", "above 1"},
      {"-n 2 -r 2", "no rank \"2\""},
      {"gather --algo one_shot", "no one_shot algorithm for gather"},
      {"-e 512T", "free host memory"},
      {"--gpus 0", "cannot go with --memory host"},
      {"--seconds nan", "--seconds"},
      {"--json / ", "not of a directory"},
      {"--json - --csv -", "the same file"},
      {"--json - --csv /dev/null --html -", "--json and --html name the same file"}};
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = bench(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_EQ(outcome.out, "");
  }
}

TEST(Options, ThatNeedAGpuAreRefusedWithoutOne) {
  const Outcome outcome = run(COMMAND_PATH, "bench --memory cuda", {"CUDA_VISIBLE_DEVICES="});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err,
              testing::ContainsRegex("--memory cuda needs a GPU, but (CUDA finds no|this build has no)"));
}

TEST(Failure, OfOneBitOnOneRankIsCounted) {
  const Outcome outcome =
      bench("all_reduce -n 3 -b 64K -e 64K --algo ring -d float -d int,half", corruption("one_bit"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(column(outcome, kWrong), ElementsAre("1", "0", "0"));
  EXPECT_EQ(outcome.err, "tutti: wrong results in 1 of 3 rows\n");
}

TEST(Failure, ToWriteTheOutputDoesNotPassOnAnEarlierResult) {
  const Outcome outcome = bench("all_reduce -n 2 -b 400 -e 400 --algo ring", corruption("idle_after_first"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(column(outcome, kWrong), ElementsAre("200"));
}

TEST(Failure, OfOneRanksCallIsReportedOnceAndNotItsEffects) {
  const Outcome outcome = bench("all_reduce -n 3 -e 8", corruption("bad_type"));
  EXPECT_GT(outcome.status, 0);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("^tutti: rank 1: .*type"));
  EXPECT_EQ(occurrences(outcome.err, "\n"), 1) << outcome.err;
}

TEST(Failure, OfAllRanksIsReportedOnce) {
  const Outcome outcome = bench("-n 3", {"TUTTI_ALGO=rung"});
  EXPECT_GT(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("rung"));
  EXPECT_EQ(occurrences(outcome.err, "\n"), 1) << outcome.err;
}

TEST(Processes, AreGoneBeforeAnInterruptedCommandEnds) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    Command command(COMMAND_PATH, words_of(kEndless));
    pid_of_rank(command, 2);
    kill(signal == SIGINT ? -command.pid() : command.pid(), signal);  // Ctrl-C goes to the whole group
    const Outcome outcome = command.finish();
    EXPECT_EQ(outcome.status, -signal);
    EXPECT_EQ(outcome.err, "");
    EXPECT_EQ(command.orphans(), 0);
  }
}

TEST(Processes, FollowAKilledCommand) {
  Command command(COMMAND_PATH, words_of(kEndless));
  pid_of_rank(command, 2);
  kill(command.pid(), SIGKILL);
  EXPECT_EQ(command.finish().status, -SIGKILL);
  EXPECT_EQ(command.orphans(), 3);
}

TEST(Processes, EndWhenOneIsKilled) {
  Command command(COMMAND_PATH, words_of(kEndless));
  kill(pid_of_rank(command, 1), SIGKILL);
  const Outcome outcome = command.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("rank 1"));
  EXPECT_EQ(command.orphans(), 0);
}

TEST(Processes, EndQuietlyWhenTheReaderGoes) {
  // The table is longer than a pipe holds, so it cannot be finished before the pipe is closed.
  Command command(COMMAND_PATH,
                  words_of(std::string("bench --memory host -n 2 -e 1K -d all -o all") + kBriefly));
  pid_of_rank(command, 1);
  command.close_stdout();
  const Outcome outcome = command.finish();
  EXPECT_EQ(outcome.status, -SIGPIPE);
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(command.orphans(), 0);
}

class Files : public testing::Test {
 protected:
  Files() { fs::create_directory(folder); }
  ~Files() override { fs::remove_all(folder); }

  const fs::path folder = testing::TempDir() + fmt::format("tutti-bench-{}", getpid());
  const std::string file = folder / "results";
};

TEST_F(Files, JsonHoldsTheSamplesBehindEachFigure) {
  const Outcome outcome = bench(
      "reduce_scatter -n 2 -b 4K -e 4K -d half -o max --algo tree --iters 7 --batches 3 --samples 101 "
      "--json " +
          file,
      {"TUTTI_TRANSPORT=shm"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json json = Json::parse(contents(file));
  EXPECT_EQ(json["format"], "tutti-bench");
  EXPECT_EQ(json["format_version"], 1);
  EXPECT_EQ(json["environment"]["settings"]["TUTTI_TRANSPORT"], "shm");
  ASSERT_EQ(json["results"].size(), 1);
  const Json& row = json["results"][0];
  const Json expected =
      Json::parse(R"({"collective": "reduce_scatter", "type": "float16", "op": "max", "root": null,
      "bytes": 4096, "count": 1024, "algorithm": "tree", "transport": "shm", "calls_per_batch": 7, "wrong": 0})");
  for (const auto& field : expected.items()) EXPECT_EQ(row.at(field.key()), field.value()) << field.key();

  const auto sorted = [&](const char* key) {
    std::vector<double> times = row.at(key);
    std::sort(times.begin(), times.end());
    return times;
  };
  ASSERT_EQ(sorted("samples_us").size(), 101);
  EXPECT_EQ(row["p50_us"], sorted("samples_us")[50]);
  EXPECT_EQ(row["p99_us"], sorted("samples_us")[99]);
  ASSERT_EQ(sorted("batch_means_us").size(), 3);
  const double time = sorted("batch_means_us")[1];
  EXPECT_EQ(row["time_us"], time);
  EXPECT_NEAR(row["busbw_gbs"].get<double>() * time, 4.096 / 2, 1e-3);
  EXPECT_NEAR(std::stod(column(outcome, 1).at(0)), time, 0.51);
}

TEST_F(Files, JsonOnStdoutShowsFittedCountsAndARankOnEachCpu) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  const Outcome outcome = run(COMMAND_PATH, "bench all_reduce --memory host -n 2 -e 8 --algo auto --json -");
  const Json json = Json::parse(outcome.out);
  EXPECT_THAT(outcome.err, HasSubstr("busbw"));
  EXPECT_EQ(json["results"][0]["batch_means_us"].size(), 5);
  EXPECT_GE(json["results"][0]["samples_us"].size(), 5);
  const Json& placements = json["environment"]["placements"];
  EXPECT_NE(placements[0]["pid"], placements[1]["pid"]);
  EXPECT_EQ(placements[0]["cpu"] != placements[1]["cpu"], CPU_COUNT(&allowed) >= 2);
  for (const Json& placement : placements) EXPECT_TRUE(CPU_ISSET(placement["cpu"].get<int>(), &allowed));
}

TEST_F(Files, JsonLinesKeepTheRowsOfARunThatFailsLater) {
  std::ofstream(file) << "{}\n";
  EXPECT_GT(
      bench("all_reduce -n 2 -e 8 --algo ring -d int,float --json-lines " + file, corruption("bad_type"))
          .status,
      0);
  const std::string lines = contents(file);
  ASSERT_THAT(lines, testing::StartsWith("{}\n"));
  EXPECT_EQ(occurrences(lines, "\n"), 2);
  EXPECT_EQ(Json::parse(lines.substr(3))["type"], "int32");
}

TEST_F(Files, CsvQuotesTextAndDefusesFormulas) {
  Words arguments = words_of(
      fmt::format("bench broadcast --memory host -n 2 -e 8 -r 1 --csv {} {} --label", file, kBriefly));
  arguments.emplace_back("=SUM(1,2) \"x\"");
  ASSERT_EQ(Command(COMMAND_PATH, arguments).finish().status, 0);
  const std::string csv = contents(file);
  EXPECT_THAT(
      csv, testing::StartsWith("format_version,tutti_version,date,host,label,ranks,processes,memory,in_place,"
                               "graph,collective,type,op,root,bytes,count,requested,algorithm,transport,"));
  EXPECT_THAT(
      csv,
      HasSubstr(
          R"(,"'=SUM(1,2) ""x""",2,2,"host",false,false,"broadcast","float32",,1,8,2,"tree","tree","shm",)"));
  EXPECT_EQ(occurrences(csv, ",1,1,0\n"), 3);
  EXPECT_EQ(occurrences(csv, "\n"), 4);
}

TEST_F(Files, ThatCannotBeWrittenAreRefusedBeforeTheRun) {
  const Outcome outcome = bench("--csv " + file + "/absent/results.csv");
  EXPECT_GT(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("cannot write --csv " + file));
  EXPECT_EQ(outcome.out, "");
}

TEST_F(Files, SurviveAFailedRunAndAreReplacedThroughALink) {
  std::ofstream(file) << "earlier";
  const std::string link = folder / "link";
  fs::create_symlink(file, link);
  EXPECT_GT(bench("all_reduce -n 2 -e 8 --json " + link, corruption("bad_type")).status, 0);
  EXPECT_EQ(contents(file), "earlier");
  EXPECT_EQ(bench("all_reduce -n 2 -e 8 --json " + link).status, 0);
  EXPECT_THAT(contents(file), HasSubstr("all_reduce"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

}  // namespace
}  // namespace tutti::test
