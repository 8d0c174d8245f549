// Containers, sandboxes and profilers.
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <filesystem>
#include <fstream>

#include "tests/faults/holdings.hpp"
#include "tests/faults/stage.hpp"
#include "tests/refused_system_call.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::faults {
namespace {

using Containers = AsRoot;

void expect_shared_memory_to_work(tuttiComm_t comm) {
  expect_every_call_right(comm);
  const char* algorithm = nullptr;
  const char* transport = nullptr;
  EXPECT_OK(tuttiCommLastRoute(comm, &algorithm, &transport));
  EXPECT_STREQ(transport, "shm");
  EXPECT_EQ(named_memory(), "");
}

void join_and_share_memory(const Seat& seat) {
  tuttiComm_t comm = test::joined(seat);
  expect_shared_memory_to_work(comm);
  EXPECT_OK(tuttiCommDestroy(comm));
}

TEST_F(Containers, NeedNoRoomInDevShm) {
  play("aa", [](const Seat& seat) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64k"), 0);
    join_and_share_memory(seat);
  });
}

TEST_F(Containers, WithTheSamePidAndHostnameShareMemoryAndNoticeADeath) {
  constexpr int kSuddenEnd = 9;  // no process can send its namespace's first one SIGKILL from within
  play("aaa", [](const Seat& seat) {
    unsetenv("TUTTI_HOSTID");
    ASSERT_EQ(unshare(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS), 0);
    ASSERT_EQ(sethostname("pod", 3), 0);
    const std::vector<int> ends = ends_of(1, [&](int) {
      tuttiComm_t comm = test::joined(seat);
      expect_shared_memory_to_work(comm);
      test::hear_from_all(seat, comm, 1);
      if (seat.rank == 1) _exit(testing::Test::HasFailure() ? 1 : kSuddenEnd);
      expect_error(tuttiBarrier(comm), tuttiRemoteError, "rank 1 (host pod, pid 1) died");
      comm = without_the_failed(comm);
      expect_shared_memory_to_work(comm);
      EXPECT_OK(tuttiCommDestroy(comm));
    });
    EXPECT_THAT(ends, ElementsAre(seat.rank == 1 ? kSuddenEnd : 0));
  });
}

TEST_F(Containers, MayRunAsUsersOtherThanRootAndThanEachOther) {
  for (const int apart : {0, 1}) {
    play("aa", [&](const Seat& seat) {
      const unsigned user = 65'534 - apart * seat.rank;
      ASSERT_EQ(setresgid(user, user, user), 0);
      ASSERT_EQ(setresuid(user, user, user), 0);
      // As after an exec. A change of user alone would also lock the process out of its own /proc entries.
      ASSERT_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
      if (apart == 0) return join_and_share_memory(seat);
      // Different users share no memory, and so count as separate hosts.
      tuttiComm_t comm = test::joined(seat);
      int host = -1;
      EXPECT_OK(tuttiCommHostIndex(comm, &host));
      EXPECT_EQ(host, seat.rank);
      expect_every_call_right(comm);
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }
}

// Ranks that would outrun a quota do not spin, and TUTTI_DEBUG says so.
TEST_F(Containers, HaveTheirCpuQuotaHeeded) {
  side_by_side(2, [](int limited) {
    play("aa", [&](const Seat& seat) {
      ASSERT_EQ(unshare(CLONE_NEWNS), 0);
      ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
      ASSERT_EQ(mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, nullptr), 0);
      std::filesystem::create_directory("/sys/fs/cgroup/cpu");
      for (const char* file : {"/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"})
        std::ofstream(file) << (limited != 0 ? "50000 100000" : "max 100000");
      std::ofstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") << 100'000;
      join_and_share_memory(seat);

      setenv("TUTTI_DEBUG", "1", 1);
      testing::internal::CaptureStderr();
      tuttiComm_t alone = nullptr;
      EXPECT_OK(tuttiCommInitAll(&alone, 1, nullptr));
      const std::string said = testing::internal::GetCapturedStderr();
      EXPECT_EQ(said.find("ranks outnumber cores") != std::string::npos, limited != 0) << said;
      EXPECT_OK(tuttiCommDestroy(alone));
    });
  });
}

// For this thread, and those that it starts.
void forbid_reading_other_processes() {
  test::refuse_system_call(SYS_process_vm_readv);
  test::refuse_system_call(SYS_process_vm_writev);
  ASSERT_EQ(process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0), -1);
}

TEST(Sandboxes, MayForbidProcessVmReadvToOneRankOrAll) {
  side_by_side(2, [](int free_ranks) {
    play("aa", [&](const Seat& seat) {
      if (seat.rank >= free_ranks) forbid_reading_other_processes();
      join_and_share_memory(seat);
    });
  });
}

std::vector<sighandler_t> signal_handlers() {
  std::vector<sighandler_t> handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

TEST(Signals, KeepTheirHandlersAndAClosedConnectionRaisesNone) {
  play_on_both(2,
               [](const Seat& seat) {
                 signal(SIGPIPE, SIG_DFL);
                 const std::vector<sighandler_t> before = signal_handlers();
                 tuttiComm_t comm = test::joined(seat);
                 std::vector<char> data(32 << 20);
                 if (seat.rank == 1) {
                   EXPECT_OK(tuttiRecv(data.data(), 1, tuttiChar, 0, comm, nullptr));
                   raise(SIGKILL);
                 }
                 EXPECT_OK(tuttiSend(data.data(), 1, tuttiChar, 1, comm, nullptr));
                 expect_error(tuttiSend(data.data(), data.size(), tuttiChar, 1, comm, nullptr),
                              tuttiRemoteError, "died");
                 EXPECT_EQ(signal_handlers(), before);
                 EXPECT_OK(tuttiCommDestroy(comm));
               },
               {0, -SIGKILL});
}

constexpr rlim_t kLargestFile = 8 << 20;

// Runs the body with the usual, fatal, response to both signals, and checks that it leaves them as they were.
void with_files_limited_to(rlim_t bytes, const std::function<void(const std::string& path)>& body) {
  side_by_side(1, [&](int) {
    for (const int number : {SIGXFSZ, SIGPIPE}) signal(number, SIG_DFL);
    const std::string path = testing::TempDir() + "tutti-limited-" + std::to_string(getpid());
    const rlimit limit{bytes, bytes};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    const std::vector<sighandler_t> before = signal_handlers();
    body(path);
    std::filesystem::remove(path);
    EXPECT_EQ(signal_handlers(), before);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    EXPECT_EQ(sigismember(&blocked, SIGXFSZ) + sigismember(&blocked, SIGPIPE), 0);
  });
}

void init_and_destroy_alone() {
  tuttiComm_t comm = nullptr;
  ASSERT_OK(tuttiCommInitAll(&comm, 1, nullptr));
  EXPECT_OK(tuttiCommDestroy(comm));
}

TEST(Signals, AreNotRaisedByAStderrThatIsFullOrHasNoReader) {
  with_files_limited_to(kLargestFile, [](const std::string& path) {
    setenv("TUTTI_DEBUG", "1", 1);
    const Descriptor full(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600));
    ASSERT_EQ(ftruncate(full.get(), kLargestFile), 0);
    std::array<int, 2> pipe_ends{};
    ASSERT_EQ(pipe(pipe_ends.data()), 0);
    close(pipe_ends[0]);
    for (const int file : {full.get(), pipe_ends[1]}) {
      dup2(file, STDERR_FILENO);
      std::clearerr(stderr);
      init_and_destroy_alone();
      EXPECT_NE(std::ferror(stderr), 0) << "a line was tried";
    }
  });
}

TEST(Signals, AreNotRaisedByAnIdFileThatIsTooLong) {
  with_files_limited_to(10, [](const std::string& path) {
    setenv("RANK", "0", 1);
    setenv("WORLD_SIZE", "2", 1);
    setenv("TUTTI_ID_FILE", path.c_str(), 1);
    tuttiComm_t comm = nullptr;
    expect_error(tuttiCommInitFromEnv(&comm, nullptr), tuttiSystemError, "TUTTI_ID_FILE", "ulimit -f");
  });
}

TEST(Signals, AreNotRaisedByATraceThatIsTooLongAndWhatFittedStaysWhole) {
  with_files_limited_to(kLargestFile, [](const std::string& path) {
    setenv("TUTTI_TRACE", path.c_str(), 1);
    tuttiComm_t comm = nullptr;
    ASSERT_OK(tuttiCommInitAll(&comm, 1, nullptr));
    testing::internal::CaptureStderr();
    for (int call = 0; call < 80'000; ++call) ASSERT_OK(tuttiBarrier(comm));
    EXPECT_OK(tuttiCommDestroy(comm));
    EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::ContainsRegex("TUTTI_TRACE.*ulimit -f"));
    std::string text;
    std::getline(std::ifstream(path), text, '\0');
    EXPECT_GT(text.size(), kLargestFile / 4);
    EXPECT_TRUE(text.ends_with("}\n]\n"));
  });
}

TEST(Signals, ThatTheProgramHasPendingStayPending) {
  with_files_limited_to(kLargestFile, [](const std::string&) {
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &own, nullptr);
    raise(SIGXFSZ);
    void* memory = nullptr;
    expect_error(tuttiMemAlloc(&memory, 2 * kLargestFile), tuttiSystemError, "ulimit -f");
    const timespec no_wait{};
    EXPECT_EQ(sigtimedwait(&own, nullptr, &no_wait), SIGXFSZ);
    pthread_sigmask(SIG_UNBLOCK, &own, nullptr);
  });
}

std::atomic<int> interruptions{0};

TEST(Profilers, MayInterruptEverySystemCall) {
  play_on_both(3, [](const Seat& seat) {
    struct sigaction without_restart {};
    without_restart.sa_handler = [](int) { ++interruptions; };
    ASSERT_EQ(sigaction(SIGPROF, &without_restart, nullptr), 0);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGPROF;
    timer_t timer{};
    const itimerspec often{{0, 500'000}, {0, 1}};
    ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    ASSERT_EQ(timer_settime(timer, 0, &often, nullptr), 0);

    tuttiComm_t comm = test::joined(seat);
    expect_every_call_right(comm);
    test::hear_from_all(seat, comm, 2);
    // Not _exit, at which ThreadSanitizer would count the threads of the dead as leaked.
    if (seat.rank == 2) syscall(SYS_exit_group, testing::Test::HasFailure() ? 1 : 0);
    expect_error(tuttiBarrier(comm), tuttiRemoteError, "rank 2", "died");
    comm = without_the_failed(comm);
    EXPECT_THAT(test::all_of_them(comm, seat.rank), ElementsAre(0, 1));
    EXPECT_OK(tuttiCommDestroy(comm));
    EXPECT_GT(interruptions, 0);
  });
}

}  // namespace
}  // namespace tutti::faults
