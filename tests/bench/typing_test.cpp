// Command lines and settings as people type them, and the slips that they make.
#include <gmock/gmock.h>
#include <sched.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "algorithms/planner.hpp"
#include "bench/results/runs.hpp"
#include "tests/bench/command.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Outcome typed_bench(const std::string& arguments, const Words& settings = {}) {
  return run(COMMAND_PATH, std::string("bench --memory host") + kBriefly + " " + arguments, settings);
}

Outcome one_call(const Words& settings) { return typed_bench("all_reduce -n 2 -e 8 --algo auto", settings); }

// Runs the benchmark, and returns those fields of each row, with a comma between rows.
std::string rows_run(const std::string& arguments, const Words& fields, const Words& settings = {}) {
  const Outcome outcome = typed_bench("--json - " + arguments, settings);
  if (outcome.status != 0) return outcome.err;
  const nlohmann::json results = nlohmann::json::parse(outcome.out)["results"];
  std::string text;
  for (const nlohmann::json& row : results) {
    for (const std::string& field : fields)
      text += (row[field].is_string() ? row[field].get<std::string>() : row[field].dump()) + " ";
    text.back() = ',';
  }
  return text.substr(0, text.size() - 1);
}

// Rank `rank` of two that were started by hand on this host.
Words by_hand(int rank) {
  return words_of(fmt::format("RANK={} WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={}",
                              rank, getpid()));
}

// The ranks are bound as mpirun binds them. A fit that took rank 0's one CPU for all would find half the
// prices.
TEST(Launched, RanksThatAreBoundToACpuEachAreNotTakenToShareOne) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  const auto bound_to = [](int cpu) {
    return words_of(fmt::format("-c {} {} bench reduce ring --memory host -e 8 --json - {}", cpu,
                                COMMAND_PATH, kBriefly));
  };
  for (const int cpu : {cpus.front(), cpus.back()}) {
    Command other("/usr/bin/taskset", bound_to(cpu), by_hand(1));
    std::istringstream json(Command("/usr/bin/taskset", bound_to(cpus.front()), by_hand(0)).finish().out);
    EXPECT_EQ(bench::read_run("run", json).within.cores, cpu == cpus.front() ? 1 : 0);
    EXPECT_EQ(other.finish().status, 0);
  }
}

TEST(Help, OfEachCommandShowsAnExampleHoweverItIsAskedFor) {
  const std::string overview = run(COMMAND_PATH, "help").out;
  for (const std::string name : {"bench", "tune", "doctor", "exec", "explain", "simulate", "report"}) {
    const std::string help = run(COMMAND_PATH, name + " --help").out;
    EXPECT_THAT(overview, HasSubstr(name));
    EXPECT_GE(occurrences(help, "tutti " + name), 2) << help;
    EXPECT_EQ(run(COMMAND_PATH, "help " + name).out, help);
  }
  EXPECT_THAT(run(COMMAND_PATH, "bench -h").out,
              AllOf(HasSubstr("-n, --ranks N  "), Not(HasSubstr("--inplace"))));
  for (const char* line : {"version", "-V"})
    EXPECT_EQ(run(COMMAND_PATH, line).out, run(COMMAND_PATH, "--version").out);
}

TEST(Typos, OnTheCommandLineGetOneLineThatNamesThem) {
  for (const auto& [line, cause] :
       {std::pair{"bnech -n 2", "\"bnech\" is no command. Use one of: bench, tune,"},
        {"help bnech", "\"bnech\" is no command"},
        {"bench --hosts a,b", "bench does not take \"--hosts\". See `tutti bench --help`."},
        {"doctor now", "doctor does not take \"now\""},
        {"bench explain", "\"explain\" is not one of broadcast"},
        {"bench -n four", "--ranks: \"four\" is not a whole number from 1 to 1024"},
        {"bench -n 2.5", "not a whole number"},
        {"bench --json --csv", "--json: give it a file's name, before --csv"},
        {"bench --csv /no/such/folder/x", "cannot write --csv"},
        {"bench --memory disk", "neither host nor cuda"},
        {"bench --size 1M -e 2M", "excludes"},
        {"bench -g 2 -n 20", "For nccl-tests' -n, write --iters"},
        {"simulate --bandwidth 100G", "10GB/s or 100Gbit/s"}}) {
    const Outcome outcome = run(COMMAND_PATH, line);
    EXPECT_EQ(outcome.status, 2) << line;
    EXPECT_THAT(outcome.err, AllOf(testing::StartsWith("tutti: "), HasSubstr(cause)));
    EXPECT_EQ(occurrences(outcome.err, "\n"), 1) << outcome.err;
  }
}

TEST(LooseWords, ThatFollowNoOptionGoWhereTheyBelong) {
  EXPECT_EQ(rows_run("All Reduce RING bf16 max -n 2 --size 1KiB",
                     {"collective", "requested", "type", "op", "bytes"}),
            "all_reduce ring bfloat16 max 1024");
  EXPECT_EQ(rows_run("all to all reduce scatter tree -n 2 -e 8", {"collective"}),
            "all_to_all,reduce,scatter");
  EXPECT_EQ(rows_run("gather -n 2 -e 8 --algo ring, tree -d half torch.int8", {"type", "requested"}),
            "float16 ring,float16 tree,int8 ring,int8 tree");
  EXPECT_THAT(run(COMMAND_PATH, "EXPLAIN tree reduce").out, testing::StartsWith("reduce by tree"));
}

TEST(Options, HaveTheirOtherSpellings) {
  const Outcome outcome =
      run(COMMAND_PATH,
          "benchmark all_reduce_perf --minbytes 8 --max_bytes=8 -f 2 -g 03 --memory CPU --inplace "
          "--dtype ncclHalf --algorithm ring --seconds 1ms --warmup_iters 0");
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("3 ranks in 1 process, host memory, in place"),
                                 HasSubstr("# all_reduce, float16")))
      << outcome.err;
}

TEST(Options, ThatDifferBetweenLaunchedRanksAreRefused) {
  Command other(COMMAND_PATH, words_of("bench reduce ring --memory host -e 8 --iters 3"), by_hand(1));
  const Outcome outcome = run(COMMAND_PATH, "bench reduce ring --memory host -e 8 --iters 4", by_hand(0));
  EXPECT_THAT(outcome.err, HasSubstr("rank 1 has other options than rank 0"));
  EXPECT_EQ(other.finish().status, 2);
}

TEST(ReproducibleMode, LeavesOutOnlyTheRowsThatItForbids) {
  const Words setting = {"TUTTI_REPRODUCIBLE=yes"};
  EXPECT_EQ(rows_run("gather reduce -n 2 -e 8", {"collective", "requested"}, setting),
            "gather ring,gather tree,gather direct,reduce direct");
  EXPECT_THAT(typed_bench("reduce ring", setting).err, HasSubstr("that TUTTI_REPRODUCIBLE allows"));
}

TEST(Times, TakeAUnitOrAreSeconds) {
  for (const char* text : {"90", "90 s", "'90sec'\r", "90000ms", "1.5m", "1.5min", "1.5 Minutes", "0.025h"})
    EXPECT_DOUBLE_EQ(seconds_in(text).value_or(0), 90) << text;
  for (const char* text : {"", "s", "-1", "1,5", "1:30", "nan", "5 weeks"})
    EXPECT_FALSE(seconds_in(text)) << text;
}

TEST(TypedSettings, GiveTheTimeoutInAnyUnit) {
  Words settings = by_hand(0);
  settings.emplace_back("TUTTI_TIMEOUT=250ms");
  EXPECT_THAT(typed_bench("", settings).err, HasSubstr("gave up after 0.25 s"));
}

TEST(TypedSettings, NameTransportsAsNcclAndRoutesDo) {
  for (const auto& [value, transport] : {std::pair{"Socket", "tcp"},
                                         {"^shm, IB", "tcp"},
                                         {"cuda_p2p+tcp", "tcp"},
                                         {"tcp shm", "shm"},
                                         {"all", "shm"},
                                         {"AUTO", "shm"}}) {
    EXPECT_EQ(rows_run("reduce ring -n 2 -e 8", {"transport"}, {std::string("TUTTI_TRANSPORT=") + value}),
              transport)
        << value;
  }
  for (const std::string value : {"^all", ",", "shm,^tcp"})
    EXPECT_THAT(one_call({"TUTTI_TRANSPORT=" + value}).err,
                HasSubstr("at least one of cuda_ipc, cuda_pinned, shm, rdma, tcp"));
}

TEST(TypedSettings, NameAlgorithmsByWhatIsLeftOut) {
  const auto read = [](const char* text) { return parse_preferences("TUTTI_ALGO", text, false); };
  EXPECT_EQ(read("^Tree,hierarchical,two-level,Hierarchical-One-Shot,recursive"), read("ring,direct"));
  EXPECT_EQ(read("^gather:tree"), read("gather:ring,gather:direct"));
  EXPECT_EQ(read("bcast:'ring',ncclAllReduce:tree"), read("broadcast:ring,all_reduce:tree"));
  EXPECT_EQ(read("all"), Preferences{});
  EXPECT_THAT(one_call({"TUTTI_ALGO=^ring,tree,direct"}).err, HasSubstr("leaves scatter no algorithm"));
}

TEST(TypedSettings, ThatMeanTheDefaultSayNothing) {
  const Outcome outcome =
      one_call(words_of("TUTTI_DEBUG=WARN TUTTI_TIMEOUT=none TUTTI_SOCKETS=auto TUTTI_RDMA_GID=Auto "
                        "TUTTI_ROOT=/opt/tutti tutti_ROOT=/opt/tutti TUTTI_TRACE=off"));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_FALSE(std::filesystem::exists("off"));
}

TEST(TypedSettings, TakeASwitchForATraceAndSchemesBeforePlaces) {
  const std::string folder = fmt::format("{}tutti-typed-{}", testing::TempDir(), getpid());
  std::filesystem::create_directory(folder);
  const Words line = words_of(
      fmt::format("-C {} {} bench reduce ring --memory host -e 8 {}", folder, COMMAND_PATH, kBriefly));
  const auto rank = [&](int number) {
    return words_of(fmt::format(
        "RANK={} WORLD_SIZE=2 TUTTI_TRACE=1 TUTTI_ID_FILE=file://{}/id TUTTI_ROOT=tcp://127.0.0.1:29400",
        number, folder));
  };
  Command other("/usr/bin/env", line, rank(1));
  const Outcome outcome = Command("/usr/bin/env", line, rank(0)).finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(other.finish().status, 0);
  EXPECT_TRUE(std::filesystem::exists(folder + "/tutti-trace.json"));
  std::filesystem::remove_all(folder);
}

TEST(TypedSettings, UnderAWrongNameArePointedOutWithoutTheirValue) {
  const Outcome outcome = typed_bench("reduce ring -n 1 -e 8", {"TUTTI_ALGORITHM=ring", "tutti_host_id=a"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err,
            "tutti: TUTTI_ALGORITHM is ignored. The setting is called TUTTI_ALGO.\n"
            "tutti: tutti_host_id is ignored. The setting is called TUTTI_HOSTID.\n");
}

}  // namespace
}  // namespace tutti::test
