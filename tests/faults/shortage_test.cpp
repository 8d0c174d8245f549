// Running out of descriptors, memory and file size, and asking for too much.
#include <malloc.h>
#include <sys/resource.h>

#include <cstring>
#include <fstream>

#include "tests/faults/fault_injector.hpp"
#include "tests/faults/holdings.hpp"
#include "tests/faults/stage.hpp"
#include "tutti/detail/os/descriptor.hpp"

// A sanitizer has an allocator of its own, and needs memory and descriptors itself.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define SHORTAGES_CAN_BE_MADE
namespace {
std::atomic<long> allocations_made{0};
std::atomic<long> first_refused{LONG_MAX};
std::atomic<long> last_refused{0};
thread_local bool spared = false;
}  // namespace

// NOLINTNEXTLINE(misc-new-delete-overloads): the usual delete calls free
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  const long number = ++allocations_made;
  void* memory = !spared && number >= first_refused && number <= last_refused
                     ? nullptr
                     : std::aligned_alloc(alignof(std::max_align_t), bytes);
  if (!memory) throw std::bad_alloc();
  return memory;
}
#endif

namespace tutti::faults {
namespace {

tuttiUniqueId last_id{};

// Two ranks on the given hosts, from init to destroy. Gives the first error, and allocates nothing itself.
tuttiResult_t live_once(const char* hosts) {
  tuttiUniqueId& id = last_id;
  tuttiResult_t result = tuttiGetUniqueId(&id);
  if (result != tuttiSuccess) return result;
  std::array<tuttiComm_t, 2> comms{};
  tuttiGroupStart();
  for (int rank = 0; rank < 2; ++rank) {
    setenv("TUTTI_HOSTID", std::array{hosts[rank], '\0'}.data(), 1);
    tuttiCommInitRank(&comms.at(rank), 2, id, rank);
  }
  if ((result = tuttiGroupEnd()) != tuttiSuccess) return result;
  std::array values{1, 10};
  tuttiGroupStart();
  for (int rank = 0; rank < 2; ++rank)
    tuttiAllReduce(&values.at(rank), &values.at(rank), 1, tuttiInt, tuttiSum, comms.at(rank), nullptr);
  result = tuttiGroupEnd();
  // A rank with no memory for last words looks dead to its peer, and only its own error has the cause.
  for (tuttiComm_t comm : comms) {
    if (result != tuttiSuccess && std::strstr(tuttiGetLastError(comm), "died"))
      tuttiCommGetAsyncError(comm, &result);
  }
  for (tuttiComm_t comm : comms) tuttiCommAbort(comm);
  if (result == tuttiSuccess && values != std::array{11, 11}) std::abort();
  return result;
}

TEST(AThousandCommunicators, LeaveNothingBehind) {
  side_by_side(1, [](int) {
    const Holdings before = Holdings::now();
    ASSERT_OK(live_once("ab"));
    const std::size_t heap = mallinfo2().uordblks;
    for (int round = 0; round < (kSanitized ? 30 : 1000); ++round)
      ASSERT_OK(live_once(round % 10 == 0 ? "ab" : "aa"));
    EXPECT_EQ(before.leaks(), "");
    EXPECT_LT(mallinfo2().uordblks, heap + (1 << 20)) << "only the small handles stay";
  });
}

TEST(Limits, AreRefusedWithoutAWaitForAnyPeer) {
  play("aa", [](const Seat& seat) {
    tuttiComm_t comm = nullptr;
    expect_error(tuttiCommInitRank(&comm, TUTTI_MAX_RANKS + 1, seat.id, 0), tuttiInvalidArgument, "1025",
                 "1 to 1024");
    comm = test::joined(seat);
    if (seat.rank == 0) {
      int data = 0;
      expect_error(tuttiBcast(&data, (1ULL << 46) + 1, tuttiInt, 0, comm, nullptr), tuttiInvalidArgument,
                   "2^48 bytes");
      tuttiGroupStart();
      for (int call = 0; call <= TUTTI_MAX_GROUP_CALLS; ++call)
        tuttiRecv(&data, 1, tuttiInt, 1, comm, nullptr);
      expect_error(tuttiGroupEnd(), tuttiInvalidUsage, "a group can hold 65536 calls");
    }
    EXPECT_THAT(test::all_of_them(comm, seat.rank), ElementsAre(0, 1));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(AnInitThatFailsBeforeAnyContact, InTheProcessThatMadeTheIdFailsTheOthers) {
  const SharedId id;
  const Shared<std::atomic<bool>> heard;
  side_by_side(2, [&](int rank) {
    if (rank == 0) {
      id.make();
      setenv("TUTTI_SOCKET_IFNAME", "=nothing0", 1);
    }
    tuttiComm_t comm = nullptr;
    const tuttiResult_t result = tuttiCommInitRank(&comm, 2, id.get(), rank);
    EXPECT_EQ(result, rank == 0 ? tuttiInvalidArgument : tuttiRemoteError);
    if (rank == 1) *heard = true;
    EXPECT_TRUE(eventually([&] { return heard->load(); })) << "while that process lives";
  });
}

TEST(ARankThatCannotAnswerItsPort, FailsItsInitAndSoItsNeighbours) {
  const Shared<std::atomic<bool>> heard;
  play("ab", [&](const Seat& seat) {
    tuttiComm_t comm = nullptr;
    if (seat.rank == 0) accept_nothing(EMFILE);
    const tuttiResult_t result = tuttiCommInitRank(&comm, 2, seat.id, seat.rank);
    if (seat.rank == 0) {
      expect_error(result, tuttiSystemError, "Too many open files");
    } else {
      EXPECT_EQ(result == tuttiSuccess ? tuttiBarrier(comm) : result, tuttiRemoteError);
      *heard = true;
    }
    EXPECT_TRUE(eventually([&] { return heard->load(); })) << "while that process lives";
  });
}

TEST(AnIdWhoseThreadIsStarved, LeavesNothingBehindWhicheverRankComesFirst) {
  side_by_side(2, [](int first) {
    const SharedId id;
    side_by_side(2, [&](int rank) {
      const Holdings before = Holdings::now();
      accept_nothing(EAGAIN);
      if (rank == 0) id.make();
      if (rank != first) std::this_thread::sleep_for(200ms);
      tuttiComm_t comm = nullptr;
      EXPECT_OK(tuttiCommInitRank(&comm, 2, id.get(), rank));
      EXPECT_OK(tuttiCommDestroy(comm));
      EXPECT_EQ(before.leaks(), "");
    });
  });
}

std::function<void()> limited(int resource, rlim_t most) {
  rlimit before{};
  getrlimit(resource, &before);
  std::function<void()> lift = [=] { setrlimit(resource, &before); };
  const rlimit tight{most, before.rlim_max};
  EXPECT_EQ(setrlimit(resource, &tight), 0);
  return lift;
}

TEST(AFileSizeLimit, OfOneGiBLeavesRoomForOrdinaryJobs) {
  for (const auto& [ranks, algorithm] :
       {std::pair{16, "direct"}, {16, "ring,tree"}, {64, "ring"}, {64, "tree"}}) {
    if (kSanitized && ranks > 16) continue;
    play(std::string(ranks, 'a'), [name = algorithm](const Seat& seat) {
      limited(RLIMIT_FSIZE, 1 << 30);
      setenv("TUTTI_ALGO", name, 1);
      tuttiComm_t comm = test::joined(seat);
      for (int kind = 0; kind < Trial::kKinds; ++kind)
        EXPECT_OK((Trial{static_cast<Trial::Kind>(kind), 300}.run(comm)));
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }
}

TEST(AFileSizeLimit, ThatOneRankReachesFailsThemAllWithTheRemedy) {
  play("aaa", [](const Seat& seat) {
    tuttiComm_t comm = test::joined(seat);
    const std::function<void()> lift = limited(RLIMIT_FSIZE, seat.rank == 1 ? 1 << 20 : 1 << 30);
    // Rank 1 is the first to need the room, since a file that others have made longer would serve it.
    if (seat.rank != 1) test::async_error(comm);
    const tuttiResult_t result = tuttiBarrier(comm);
    lift();
    expect_error(result, seat.rank == 1 ? tuttiSystemError : tuttiRemoteError, seat.rank == 1 ? "" : "rank 1",
                 "is 1048576 bytes", "ulimit -f");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(AFileSizeLimit, BoundsWhatIsAllocatedAtOnce) {
  side_by_side(1, [](int) {
    limited(RLIMIT_FSIZE, 64 << 20);
    void* memory = nullptr;
    for (std::size_t mebibytes = 1; mebibytes < 64; ++mebibytes) {
      expect_error(tuttiMemAlloc(&memory, 65 << 20), tuttiSystemError, "tuttiMemAlloc", "ulimit -f");
      ASSERT_OK(tuttiMemAlloc(&memory, mebibytes << 20));
      ASSERT_OK(tuttiMemFree(memory));
    }
  });
}

#ifdef SHORTAGES_CAN_BE_MADE

TEST(Descriptors, AreFewerThanThePeersOfARankThatTalksToFew) {
  play("abcdefghijklmnopqrstuvwxyzABCDEF", [](const Seat& seat) {
    setenv("TUTTI_ALGO", "ring", 1);
    const int before = Holdings::now().descriptors;
    tuttiComm_t comm = test::joined(seat);
    EXPECT_OK(Trial{}.run(comm));
    EXPECT_LT(Holdings::now().descriptors - before, seat.ranks - 1);
    EXPECT_OK(Trial{}.run(comm));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Descriptors, ThatRunOutAreReportedWithTheLimitAndTheNeed) {
  side_by_side(1, [](int) {
    const rlimit none{3, 3};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    tuttiComm_t comm = nullptr;
    expect_error(tuttiCommInitAll(&comm, 1, nullptr), tuttiSystemError,
                 "Too many open files. Raise ulimit -n, which is 3 here: a rank needs about");
  });
}

TEST(Memory, ThatRunsOutOnTheLibrarysThreadsFailsAnInitFromTheEnvironment) {
  side_by_side(1, [](int) {
    setenv("RANK", "0", 1);
    setenv("WORLD_SIZE", "2", 1);
    setenv("MASTER_ADDR", "localhost", 1);
    setenv("MASTER_PORT", std::to_string(getpid()).c_str(), 1);  // it only names the job
    spared = true;
    first_refused = 0;
    last_refused = LONG_MAX;
    tuttiComm_t comm = nullptr;
    expect_error(tuttiCommInitFromEnv(&comm, nullptr), tuttiSystemError, "out of memory");
  });
}

// Lives once at each level of a shortage, which `impose` begins and its result ends. The first level must be
// too little.
void expect_clean_failures(int levels,
                           const std::function<std::function<void()>(int level, long allocations)>& impose,
                           const char* cause) {
  side_by_side(2 * levels, [&](int index) {
    const char* hosts = index % 2 == 0 ? "aa" : "ab";
    SCOPED_TRACE(fmt::format("{}: hosts {}, level {}", cause, hosts, index / 2));
    const Holdings before = Holdings::now();
    const long allocations_before = allocations_made;
    ASSERT_OK(live_once(hosts));
    const long allocations = allocations_made - allocations_before;
    ASSERT_EQ(before.leaks(), "");
    const std::function<void()> lift = impose(index / 2, allocations);
    const tuttiResult_t result = live_once(hosts);
    lift();
    if (result != tuttiSuccess || index < 2) {
      EXPECT_THAT(result, testing::AnyOf(tuttiSystemError, tuttiRemoteError));
      EXPECT_THAT(tuttiGetLastError(nullptr), testing::ContainsRegex(cause));
    }
    // An id keeps its port for as long as no init has reached it.
    tuttiComm_t lone = nullptr;
    if (tuttiCommInitRank(&lone, 1, last_id, 0) == tuttiSuccess) tuttiCommAbort(lone);
    EXPECT_EQ(before.leaks(), "");
    EXPECT_OK(live_once(hosts));
  });
}

void run_out_of_descriptors() {
  expect_clean_failures(
      20, [](int level, long) { return limited(RLIMIT_NOFILE, Descriptor(dup(0)).get() + level); },
      "Too many open files");
}

void run_out_of_address_space() {
  expect_clean_failures(
      12,
      [](int level, long) {
        // Larger than the stacks that the C library has kept for reuse.
        pthread_attr_t larger;
        pthread_attr_init(&larger);
        pthread_attr_setstacksize(&larger, 64 << 20);
        pthread_setattr_default_np(&larger);
        rlim_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        return limited(RLIMIT_AS, pages * getpagesize() + (static_cast<rlim_t>(level) << 26) + (level << 16));
      },
      "memory");
}

void run_out_of_file_size() {
  expect_clean_failures(
      8, [](int level, long) { return limited(RLIMIT_FSIZE, level == 0 ? 0 : 32 << 10 << level); },
      "ulimit -f");
}

void run_out_of_heap() {
  constexpr int kLevels = 40;
  expect_clean_failures(
      kLevels,
      [](int level, long allocations) {
        // For one allocation, or for good.
        last_refused = level % 2 == 0 ? LONG_MAX : allocations_made + 1 + allocations * level / kLevels;
        first_refused = allocations_made + 1 + allocations * level / kLevels;
        return [] { first_refused = LONG_MAX; };
      },
      "out of memory");
}

// All at once, since the port of a failed id stays open for five seconds.
TEST(Shortages, GiveAClearErrorAndLeakNothing) {
  side_by_side(4, [](int which) {
    std::array{run_out_of_descriptors, run_out_of_address_space, run_out_of_file_size, run_out_of_heap}.at(
        which)();
  });
}

#endif

}  // namespace
}  // namespace tutti::faults
