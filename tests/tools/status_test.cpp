// `tutti status` on jobs of forked ranks. It is always given their pids, since other tests' jobs may be
// running.
#include <gmock/gmock.h>

#include <fstream>
#include <list>
#include <nlohmann/json.hpp>

#include "tests/bench/command.hpp"
#include "tests/faults/child.hpp"
#include "tests/other_user.hpp"
#include "tests/skip.hpp"
#include "tools/status/output.hpp"

namespace tutti::test {
namespace {

using faults::eventually;
using faults::require;
using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

[[noreturn]] void hang() {
  for (;;) pause();
}

tuttiResult_t sum(tuttiComm_t comm) {
  std::array<float, 256> data{};
  return tuttiAllReduce(data.data(), data.data(), data.size(), tuttiFloat32, tuttiSum, comm, nullptr);
}

class Job {
 public:
  struct Plan {
    std::vector<std::string> hosts;  // one for each rank that is started
    int absent = 0;
    const char* name = "job";
    std::function<void()> prepare = [] {};
  };

  // Each rank makes two all-reduces, runs `body`, and hangs.
  Job(const Plan& plan, const std::function<void(int, tuttiComm_t)>& body) {
    const int started = static_cast<int>(plan.hosts.size());
    for (int rank = 0; rank < started; ++rank) {
      ranks_.emplace_back([&]() -> int {
        plan.prepare();
        setenv("TUTTI_HOSTID", plan.hosts[rank].c_str(), 1);
        if (rank == 0) id_.make();
        tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
        config.commName = plan.name;
        tuttiComm_t comm = nullptr;
        require(tuttiCommInitRankConfig(&comm, started + plan.absent, id_.get(), rank, &config));
        require(sum(comm));
        require(sum(comm));
        ++*ready_;
        body(rank, comm);
        hang();
      });
    }
    EXPECT_TRUE(plan.absent > 0 || eventually([&] { return *ready_ == started; }));
  }

  faults::Child& rank(int number) { return *std::next(ranks_.begin(), number); }
  Outcome status(const std::string& options = "") {
    return run(COMMAND_PATH, fmt::format("status {} {}", options, rank(0).pid()));
  }
  // Asks until a communicator has that verdict, and returns it.
  json await_verdict(const std::string& verdict) {
    json found;
    Outcome last;
    const bool came = eventually([&] {
      last = status("--json");
      const json document = last.status == 0 ? json::parse(last.out) : json{{"communicators", json::array()}};
      for (const json& each : document["communicators"]) {
        if (each["verdict"] == verdict) found = each;
      }
      return !found.is_null();
    });
    if (!came) fail(tuttiInternalError, "never \"{}\", but:\n{}{}", verdict, last.out, last.err);
    return found;
  }

 private:
  faults::SharedId id_;
  faults::Shared<std::atomic<int>> ready_;
  std::list<faults::Child> ranks_;
};

void all_but_rank_3_sum(int rank, tuttiComm_t comm) {
  if (rank != 3) sum(comm);
}

void do_nothing(int /*rank*/, tuttiComm_t /*comm*/) {}

TEST(Status, NamesTheRankThatHangsOutsideOnOneHostOrTwo) {
  for (const std::string second : {"a", "b"}) {
    Job job({.hosts = {"a", "a", second, second}}, all_but_rank_3_sum);
    const json comm = job.await_verdict("all wait for rank 3, which is outside Tutti");
    EXPECT_EQ(comm["name"], "job");
    EXPECT_EQ(comm["size"], 4);
    EXPECT_EQ(comm["ranks"][3], json({{"rank", 3},
                                      {"host", second},
                                      {"pid", job.rank(3).pid()},
                                      {"state", "outside"},
                                      {"last_call", "all_reduce #2"},
                                      {"last_gpu_call", nullptr},
                                      {"bytes", 2048},
                                      {"wait", nullptr}}));
    EXPECT_EQ(comm["ranks"][0]["wait"]["call"], "all_reduce #3");
    EXPECT_GT(comm["ranks"][0]["wait"]["seconds"], 0);
    EXPECT_EQ(occurrences(job.status().out, "Communicator"), 1);
  }
}

TEST(Status, AsksTheRanksOfAHostWhoseTableItCannotRead) {
  Job job({.hosts = {"a", "a", "b", "b"}}, all_but_rank_3_sum);
  tools::FoundTables found = tools::find_tables({job.rank(0).pid()});
  ASSERT_EQ(std::erase_if(found.communicators.at(0), [](const auto& host) { return host.table.is_local(3); }),
            1);
  const auto comes = [&](std::string_view verdict) {
    return eventually([&] {
      return occurrences(tools::status_text(tools::take_snapshots(found.communicators), false), verdict) == 1;
    });
  };
  EXPECT_TRUE(comes("all wait for rank 3, which is outside Tutti"));
  job.rank(3).signal(SIGSTOP);
  EXPECT_TRUE(comes("all wait for rank 3, which has not answered"));
}

TEST(Status, ShowsStoppedRanksAndLeavesTheJobAbleToGoOn) {
  const faults::Shared<std::atomic<int>> done;
  Job job({.hosts = {"a", "a", "b"}}, [&](int rank, tuttiComm_t comm) {
    if (rank == 2) raise(SIGSTOP);
    require(sum(comm));
    ++*done;
  });
  EXPECT_EQ(job.await_verdict("all wait for rank 2, which is stopped")["ranks"][2]["last_call"],
            "all_reduce #2");
  for (const int rank : {0, 1}) job.rank(rank).signal(SIGSTOP);
  job.await_verdict("no rank waits; look at rank 0, rank 1, rank 2, which are stopped");
  for (const int rank : {0, 1, 2}) job.rank(rank).signal(SIGCONT);
  EXPECT_TRUE(eventually([&] { return *done == 3; }));
}

TEST(Status, TheRanksOfABusyJobAreRunning) {
  Job job({.hosts = {"a", "a"}}, [](int, tuttiComm_t comm) {
    for (;; usleep(1000)) require(sum(comm));
  });
  EXPECT_TRUE(
      eventually([&] { return job.await_verdict("no rank waits")["ranks"][1]["state"] == "running"; }));
}

TEST(Status, FollowsAWaitToAnotherCommunicator) {
  Job job({.hosts = {"a", "a", "a"}}, [](int rank, tuttiComm_t comm) {
    tuttiComm_t part = nullptr;
    require(tuttiCommSplit(comm, rank / 2, rank, &part, nullptr));
    if (rank == 0) sum(part);
    float value = 0;
    if (rank == 2) tuttiRecv(&value, 1, tuttiFloat32, 0, comm, nullptr);
  });
  job.await_verdict(
      "rank 2 waits for rank 0, whose process waits for rank 1 in all_reduce #1 of another communicator");
  job.await_verdict("rank 0 waits for rank 1, which is outside Tutti");
  const Outcome of_rank_2 = run(COMMAND_PATH, fmt::format("status {}", job.rank(2).pid()));
  EXPECT_THAT(of_rank_2.out, HasSubstr(", 1 rank\n"));
  EXPECT_THAT(of_rank_2.out, Not(HasSubstr(", 2 ranks\n")));
}

TEST(Status, NamesTheRankThatInitWaitsFor) {
  for (const char* second : {"a", "b"}) {
    Job job({.hosts = {"a", second}, .absent = 1}, do_nothing);
    EXPECT_EQ(job.await_verdict("waiting in init for rank 2")["ranks"][2]["pid"], nullptr);
  }
}

TEST(Status, ShowsADeathAndTheShrinkThatFollows) {
  Job job({.hosts = {"a", "a", "a"}}, [](int rank, tuttiComm_t comm) {
    if (rank != 0) return;
    sum(comm);
    int dead = 2;
    tuttiComm_t smaller = nullptr;
    tuttiCommShrink(comm, &dead, 1, &smaller, nullptr, TUTTI_SHRINK_ABORT);
  });
  job.rank(2).signal(SIGKILL);
  const json comm = job.await_verdict(
      "the communicator has failed; rank 0 waits in a shrink or grow, so far without rank 1, which is "
      "outside "
      "Tutti; look at rank 2, which has died or been cut off");
  const std::string death = fmt::format("rank 2 (host a, pid {}) died", job.rank(2).pid());
  EXPECT_THAT(comm["failure"].get<std::string>(), HasSubstr(death));
  EXPECT_THAT(job.status().out, HasSubstr("Failure: " + death));
}

TEST(Status, FindsADeathThatNoRankHasNoticedAndDoesNotHideIt) {
  Job job({.hosts = {"a", "a"}}, do_nothing);
  job.rank(0).signal(SIGSTOP);
  job.await_verdict("no rank waits; look at rank 0, which is stopped");
  job.rank(1).signal(SIGKILL);
  job.await_verdict(
      "no rank waits; look at rank 0, which is stopped, and rank 1, which has died or been cut off");
  job.rank(0).signal(SIGCONT);
  job.await_verdict("the communicator has failed; look at rank 1, which has died or been cut off");
}

TEST(Status, NamesStayText) {
  Job job({.hosts = {"h\x1b[2J\xff"}, .name = "größe\n\"\xc2\x9b\xe2"}, do_nothing);
  const std::string text = job.status().out;
  EXPECT_THAT(text, HasSubstr(R"(h\x1b[2J\xff)"));
  EXPECT_THAT(text, HasSubstr(R"("größe\n\"\x9b\xe2")"));
  const json document = json::parse(job.status("--json -").out);
  EXPECT_EQ(document["format"], "tutti-status");
  EXPECT_EQ(document["version"], 1);
  EXPECT_EQ(document["communicators"][0]["name"], "größe\n\"\u009b\ufffd");
  EXPECT_EQ(document["communicators"][0]["ranks"][0]["host"], "h\x1b[2J\ufffd");
}

TEST(Status, SkipsATableThatItCannotReadAndLeavesItAlone) {
  struct Case {
    std::array<int, 2> version_and_ranks;
    std::size_t bytes;
    const char* note;
  };
  const std::size_t whole = StatusTable::bytes(1);
  for (const auto& [head, bytes, note] :
       {Case{{TUTTI_VERSION_CODE + 1, 1}, whole, "it has Tutti version"}, Case{{0, 0}, whole, "incomplete"},
        Case{{TUTTI_VERSION_CODE, 1}, 8, "incomplete"},
        Case{{TUTTI_VERSION_CODE, 4096}, whole, "incomplete"}}) {
    const Descriptor memory = anonymous_memory(bytes, StatusTable::kFileName);
    write_at(memory, 0, std::as_bytes(std::span(head)), "write a table's head");
    const Outcome outcome = run(COMMAND_PATH, fmt::format("status {}", getpid()));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr(note));
    const Mapping mapping = map_shared(memory, 0, bytes);
    EXPECT_TRUE(std::all_of(mapping.get() + sizeof head, mapping.get() + bytes,
                            [](std::byte each) { return each == std::byte{0}; }));
  }
}

void expect_status_to_refuse(const std::string& arguments, const std::string& cause) {
  const Outcome outcome = run(COMMAND_PATH, "status " + arguments);
  EXPECT_EQ(outcome.status, 2) << arguments;
  EXPECT_THAT(outcome.err, HasSubstr(cause));
}

TEST(Status, RefusesAPidThatIsNoRanks) {
  expect_status_to_refuse(std::to_string(getpid()), "has no communicator");
  expect_status_to_refuse("2000000000", "no process has pid 2000000000");
  expect_status_to_refuse("12x", "\"12x\" is not a pid");
  expect_status_to_refuse("--json out.json", "--json takes no file");
}

// No other test runs as this user.
void become_user_of_this_test(pid_t test) {
  const uid_t user = 1'000'000 + test;
  checked(setresuid(user, user, user), "change the user");
  checked(prctl(PR_SET_DUMPABLE, 1), "become dumpable");
  checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "ask to die with the test");
}

TEST(Status, AnswersOnlyTheJobsOwnUser) {
  if (geteuid() != 0) SKIP_FOR_LACK_OF("root");
  const pid_t test = getpid();
  const auto expect_own_user_to_see = [&](std::string_view expected) {
    faults::Child own_user([&] {
      become_user_of_this_test(test);
      return occurrences(
                 tools::status_text(tools::take_snapshots(tools::find_tables({}).communicators), false),
                 expected) -
             1;
    });
    EXPECT_EQ(own_user.wait(), 0) << expected;
  };
  expect_own_user_to_see("Found no communicator");
  Job job({.hosts = {"a"}, .name = "private", .prepare = [&] { become_user_of_this_test(test); }},
          do_nothing);
  expect_own_user_to_see("\"private\", 1 rank");

  const auto expect_to_find_nothing = [] {
    for (const auto& hosts : tools::find_tables({}).communicators)
      EXPECT_NE(hosts[0].table.name(), "private");
  };
  expect_to_find_nothing();
  const OtherUser stranger(expect_to_find_nothing);
  expect_status_to_refuse(std::to_string(job.rank(0).pid()), "belongs to another user");
}

TEST(Trace, KeepsTheEarlierCallsOfRanksThatHangAndAreKilled) {
  const std::string path = fmt::format("{}tutti-hung-{}.json", testing::TempDir(), getpid());
  const auto traced_calls = [&] {
    const json events = json::parse(std::ifstream(path), nullptr, false);
    return std::ranges::count_if(
        events, [](const json& event) { return event.is_object() && event.value("cat", "") == "call"; });
  };
  // Rank 0 hangs in a call, and rank 1 outside Tutti.
  Job job({.hosts = {"a", "a"}, .prepare = [&] { setenv("TUTTI_TRACE", path.c_str(), 1); }},
          [](int rank, tuttiComm_t comm) {
            if (rank == 0) sum(comm);
          });
  EXPECT_TRUE(eventually([&] { return traced_calls() == 4; }));
  for (const int rank : {0, 1}) job.rank(rank).signal(SIGKILL);
  for (const int rank : {0, 1}) EXPECT_EQ(job.rank(rank).wait(), -SIGKILL);
  EXPECT_GE(traced_calls(), 4);
  std::remove(path.c_str());
}

}  // namespace
}  // namespace tutti::test
