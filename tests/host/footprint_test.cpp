// What the host path takes from the system.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "tests/host/support.hpp"

// A sanitizer has an allocator, and system calls, of its own.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

namespace {
thread_local std::size_t allocations = 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name): glibc's
// names
extern "C" void* __libc_malloc(std::size_t bytes);
extern "C" __attribute__((visibility("default"))) void* malloc(std::size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)

namespace tutti::test {
namespace {

using Pair = std::array<tuttiComm_t, 2>;

// Every collective and a send each way, from one thread, so that no rank is ever late. Returns the failures.
int exchange_everything(const Pair& comms, float* data, std::size_t count) {
  int failures = tuttiGroupStart();
  for (int rank = 0; rank < 2; ++rank) {
    tuttiComm_t comm = comms.at(rank);
    float* in = data + rank * 6 * count;
    float* out = in + 2 * count;
    failures += tuttiBroadcast(in, out, count, tuttiFloat, 0, comm, nullptr);
    failures += tuttiScatter(in, out, count, tuttiFloat, 1, comm, nullptr);
    failures += tuttiGather(in, out, count, tuttiFloat, 0, comm, nullptr);
    failures += tuttiReduce(in, out, count, tuttiFloat, tuttiMax, 1, comm, nullptr);
    failures += tuttiAllGather(in, out, count, tuttiFloat, comm, nullptr);
    failures += tuttiAllReduce(in, out, count, tuttiFloat, tuttiAvg, comm, nullptr);
    failures += tuttiReduceScatter(in, out, count, tuttiFloat, tuttiSum, comm, nullptr);
    failures += tuttiAlltoAll(in, out, count, tuttiFloat, comm, nullptr);
    failures += tuttiSend(in, count, tuttiFloat, 1 - rank, comm, nullptr);
    failures += tuttiRecv(in + 4 * count, count, tuttiFloat, 1 - rank, comm, nullptr);
  }
  return failures + tuttiGroupEnd();
}

// From here on, any system call of this thread but exit_group kills the process.
void forbid_system_calls() {
  std::array<sock_filter, 4> program = {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog filter{program.size(), program.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
    _exit(3);
}

// Exits with 0, or 1 if a call fails, 2 if steady calls allocate, 3 without seccomp, 4 if the count is blind.
[[noreturn]] void call_steadily() {
  Pair comms{};
  int failures = tuttiCommInitAll(comms.data(), 2, nullptr);
  std::vector<float> data(12 * 256);
  const auto round = [&] {
    for (const std::size_t count : {2, 256}) {
      failures += exchange_everything(comms, data.data(), count);
      for (tuttiComm_t comm : comms) failures += tuttiBcast(data.data(), count, tuttiFloat, 0, comm, nullptr);
    }
  };
  allocations = 0;
  round();
  if (std::exchange(allocations, 0) == 0) _exit(4);
  forbid_system_calls();
  for (int i = 0; i < 2000; ++i) round();
  if (failures != 0) _exit(1);
  _exit(allocations == 0 ? 0 : 2);
}

TEST(SteadySmallCalls, NeitherAllocateNorCallTheSystem) {
  EXPECT_EXIT(call_steadily(), testing::ExitedWithCode(0), "");
}

std::size_t shared_bytes() {
  std::size_t most = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    struct stat status {};
    std::error_code closed;
    if (!std::filesystem::read_symlink(entry, closed).string().starts_with("/memfd:tutti")) continue;
    if (stat(entry.path().c_str(), &status) == 0) most = std::max<std::size_t>(most, status.st_blocks * 512);
  }
  return most;
}

std::size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST(Memory, StaysUnderEightMiBForAPeerWhateverTheMessageSize) {
  constexpr std::size_t kCount = 2 << 20;
  std::vector<float> data(12 * kCount);
  for (const char* name : {"ring", "tree", "direct"}) {
    const Setting algorithm("TUTTI_ALGO", name);
    const std::size_t before = heap_bytes();
    Pair comms{};
    ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
    ASSERT_EQ(exchange_everything(comms, data.data(), kCount), 0);
    EXPECT_GT(shared_bytes(), 0U);
    EXPECT_LT(shared_bytes() + heap_bytes() - before, 8U << 20)
        << name << ", both ranks and both directions together";
    for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
  }
}

TEST(Memory, ForSmallMessagesGrowsWithTheRanksAndNotWithThePairs) {
  const auto bytes_of_a_rank = [](int ranks) {
    constexpr std::size_t kBytes = 256;
    std::vector<tuttiComm_t> comms(ranks);
    std::vector<char> data(kBytes * ranks * ranks);
    EXPECT_OK(tuttiCommInitAll(comms.data(), ranks, nullptr));
    for (int call = 0; call < 300; ++call) {
      tuttiGroupStart();
      for (int rank = 0; rank < ranks; ++rank) {
        char* own = &data[kBytes * ranks * rank];
        tuttiAlltoAll(own, own, kBytes, tuttiChar, comms[rank], nullptr);
      }
      EXPECT_OK(tuttiGroupEnd());
    }
    const std::size_t bytes = shared_bytes() / ranks;
    for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
    return bytes;
  };
  const Setting algorithm("TUTTI_ALGO", "direct");
  EXPECT_LT(bytes_of_a_rank(32), bytes_of_a_rank(16) * 5 / 4);
}

TEST(Communicators, LeaveNoDescriptorOrMappingBehind) {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  for (int i = 0; i < 50; ++i) {
    Pair comms{};
    std::array<float, 12> data{};
    ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
    ASSERT_EQ(exchange_everything(comms, data.data(), 1), 0);
    EXPECT_OK(tuttiCommDestroy(comms[0]));
    EXPECT_OK(tuttiCommAbort(comms[1]));
  }
  EXPECT_EQ(descriptors(), before);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    EXPECT_THAT(line, testing::Not(testing::HasSubstr("memfd:tutti")));
}

}  // namespace
}  // namespace tutti::test

#endif
