// Containers, sandboxes and profilers.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <filesystem>
#include <fstream>

#include "tests/faults/holdings.hpp"
#include "tests/faults/stage.hpp"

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
      join_and_share_memory(seat);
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
  std::array<sock_filter, 5> program = {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
                                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
                                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{program.size(), program.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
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
