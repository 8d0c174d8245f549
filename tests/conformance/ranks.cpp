#include "tests/conformance/ranks.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <sstream>
#include <system_error>
#include <thread>

#include "tests/tsan.hpp"

namespace tutti::test {
namespace {

// Holds "run rank id-bytes..." in a rank's process.
constexpr const char* kSeatVariable = "RANKS_TEST_SEAT";
// Not 0, which is also what a program that never reached the body would give.
constexpr int kBodyPassed = 42;

int runs_in_this_test = 0;
std::mutex host_mutex;  // getenv must not meet another rank's setenv

struct RunCounter : testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo&) override { runs_in_this_test = 0; }
};
const bool kCounting = (testing::UnitTest::GetInstance()->listeners().Append(new RunCounter), true);

const testing::TestInfo& current_test() { return *testing::UnitTest::GetInstance()->current_test_info(); }

bool in_rank_process() { return std::getenv(kSeatVariable) != nullptr; }

void set_variable(const std::string& name, const char* value) {
  if (value) {
    setenv(name.c_str(), value, 1);
  } else {
    unsetenv(name.c_str());
  }
}

tuttiUniqueId fresh_id() {
  tuttiUniqueId id{};
  EXPECT_OK(tuttiGetUniqueId(&id));
  return id;
}

void run_seat(const Seat& seat, const SeatBody& body) {
  SCOPED_TRACE(fmt::format("rank {} of {}", seat.rank, seat.ranks));
  try {
    body(seat);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

// In a rank's process: runs the body and exits, if this is the run that the process was started for.
void take_seat(const char* description, int run, int ranks, const SeatBody& body) {
  std::istringstream words(description);
  int wanted_run = 0;
  Seat seat{.ranks = ranks};
  words >> wanted_run >> seat.rank;
  if (run != wanted_run) return;
  for (char& byte : seat.id.internal) {
    int value = 0;
    words >> value;
    byte = static_cast<char>(value);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // GoogleTest's output so far was discarded; from here on it holds only the body's failures.
  std::fflush(stdout);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const testing::TestResult& result = *current_test().result();
  const int earlier_parts = result.total_part_count();
  run_seat(seat, body);
  for (int part = earlier_parts; part < result.total_part_count(); ++part) {
    if (result.GetTestPartResult(part).failed()) std::exit(EXIT_FAILURE);
  }
  std::exit(kBodyPassed);
}

pid_t start_process(int run, const Seat& seat) {
  std::string variable = fmt::format("{}={} {}", kSeatVariable, run, seat.rank);
  for (const char byte : seat.id.internal) variable += fmt::format(" {}", static_cast<unsigned char>(byte));
  std::vector<char*> environment{variable.data()};
  for (char** entry = environ; *entry; ++entry) {
    if (!std::string_view(*entry).starts_with("GTEST_")) environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::string filter =
      fmt::format("--gtest_filter={}.{}", current_test().test_suite_name(), current_test().name());
  const std::array<char*, 3> arguments{program.data(), filter.data(), nullptr};

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, program.c_str(), &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + program);
  return pid;
}

int end_of(pid_t pid) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
    throw std::system_error(errno, std::generic_category(), "waitpid");
  if (WIFSIGNALED(status)) return -WTERMSIG(status);
  return WEXITSTATUS(status) == kBodyPassed ? 0 : std::max(WEXITSTATUS(status), 1);
}

void run_team(Team team, const tuttiUniqueId& id, const std::function<void(Team&)>& body,
              const Configure& configure) {
  ASSERT_OK(team.together([&](Member& member) {
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    if (configure) configure(member.rank, config);
    return init_on_host(host_of(member.rank), &member.comm, {member.rank, team.ranks, id}, &config);
  }));
  body(team);
  for (const Member& member : team.members) {
    if (!member.comm) continue;
    EXPECT_OK(tuttiCommDestroy(member.comm));
  }
}

}  // namespace

testing::AssertionResult succeeded(tuttiResult_t result) {
  if (result == tuttiSuccess) return testing::AssertionSuccess();
  const std::string text = tuttiGetLastError(nullptr);
  return testing::AssertionFailure() << tuttiGetErrorString(result) << ": " << text;
}

std::string host_of(int rank) {
  const std::lock_guard lock(host_mutex);
  const char* hosts = std::getenv("TUTTI_TEST_HOSTS");
  return hosts ? std::string(1, hosts[rank % std::strlen(hosts)]) : "";
}

tuttiResult_t init_on_host(const std::string& host, tuttiComm_t* comm, const Seat& seat,
                           tuttiConfig_t* config) {
  // The setting is read at once, and the wait for the others comes at the group's end.
  tuttiGroupStart();
  {
    const std::lock_guard lock(host_mutex);
    std::optional<Setting> setting;
    if (!host.empty()) setting.emplace("TUTTI_HOSTID", host.c_str());
    tuttiCommInitRankConfig(comm, seat.ranks, seat.id, seat.rank, config);
  }
  return tuttiGroupEnd();
}

Setting::Setting(const char* name, const char* value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  set_variable(name_, value);
}

Setting::~Setting() { set_variable(name_, before_ ? before_->c_str() : nullptr); }

void on_threads(int ranks, const SeatBody& body) {
  if (in_rank_process()) return;
  const tuttiUniqueId id = fresh_id();
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    threads.emplace_back(run_seat, Seat{rank, ranks, id}, std::cref(body));
}

std::vector<int> ends_of_processes(int ranks, const SeatBody& body) {
  const int run = runs_in_this_test++;
  std::vector<int> ends(ranks);
  if (const char* description = std::getenv(kSeatVariable)) {
    take_seat(description, run, ranks, body);
    return ends;
  }
  const tuttiUniqueId id = fresh_id();
  std::vector<pid_t> pids(ranks);
  for (int rank = 0; rank < ranks; ++rank) pids[rank] = start_process(run, {rank, ranks, id});
  for (int rank = 0; rank < ranks; ++rank) ends[rank] = end_of(pids[rank]);
  return ends;
}

void on_processes(int ranks, const SeatBody& body) {
  EXPECT_EQ(ends_of_processes(ranks, body), std::vector<int>(ranks)) << "a rank's process failed";
}

std::ostream& operator<<(std::ostream& out, Layout layout) {
  constexpr std::array kNames{"threads", "processes", "one_thread"};
  return out << kNames.at(static_cast<std::size_t>(layout));
}

tuttiResult_t Team::together(const std::function<tuttiResult_t(Member&)>& calls) {
  if (members.size() == 1) return calls(members.front());
  tuttiResult_t result = tuttiGroupStart();
  for (Member& member : members) {
    if (result == tuttiSuccess) result = calls(member);
  }
  const tuttiResult_t ended = tuttiGroupEnd();
  return result == tuttiSuccess ? ended : result;
}

void on_ranks(Layout layout, int ranks, const std::function<void(Team&)>& body, const Configure& configure) {
  const auto alone = [&](const Seat& seat) { run_team({ranks, {{seat.rank}}}, seat.id, body, configure); };
  if (layout == Layout::threads) {
    on_threads(ranks, alone);
  } else if (layout == Layout::processes) {
    on_processes(ranks, alone);
  } else if (!in_rank_process()) {
    Team team{ranks, {}};
    for (int rank = 0; rank < ranks; ++rank) team.members.push_back({rank});
    run_team(team, fresh_id(), body, configure);
  }
}

}  // namespace tutti::test
