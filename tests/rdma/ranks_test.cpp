// RDMA as a program meets it.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <latch>
#include <numeric>

#include "tests/host/support.hpp"
#include "tests/rdma/guest.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::test {
namespace {

using testing::HasSubstr;
using Verbs = InGuest;
using Ints = std::vector<int>;

// In a rank's own process: rank 0 has rxe0, and the others rxe1.
tuttiComm_t joined_across_the_cable(const Seat& seat) {
  const Setting device("TUTTI_RDMA_DEVICE", seat.rank == 0 ? "rxe0" : " RXE1:1, absent");
  const Setting gid("TUTTI_RDMA_GID", "1");
  return joined(seat);
}

std::string transports_of(tuttiComm_t comm) {
  const char* algorithm = nullptr;
  const char* transport = "";
  EXPECT_OK(tuttiCommLastRoute(comm, &algorithm, &transport));
  return transport;
}

void expect_exact_sum(tuttiComm_t comm, const Seat& seat) {
  Ints values(100'003);
  std::iota(values.begin(), values.end(), seat.rank);
  ASSERT_OK(tuttiAllReduce(values.data(), values.data(), values.size(), tuttiInt, tuttiSum, comm, nullptr));
  for (int i = 0; i < std::ssize(values); ++i)
    ASSERT_EQ(values[i], seat.ranks * i + seat.ranks * (seat.ranks - 1) / 2);
}

// As for an ordinary user, since root is exempt. Threads that start later inherit it.
void limit_memlock(rlim_t kib) {
  const rlimit limit{kib << 10, kib << 10};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
}

std::size_t pinned_kib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmPin:") continue;
  status >> word;
  return std::stoul(word);
}

TEST(Registration, IsHarmlessWithoutRdmaAndChecksItsArguments) {
  for (const char* transport : {"shm", "tcp"}) {
    const Setting only("TUTTI_TRANSPORT", transport);
    on_threads(2, [](const Seat& seat) {
      tuttiComm_t comm = joined(seat);
      int value = 1;
      void* handle = &value;
      EXPECT_OK(tuttiCommRegister(comm, &value, sizeof value, &handle));
      EXPECT_EQ(handle, nullptr);
      EXPECT_OK(tuttiAllReduce(&value, &value, 1, tuttiInt, tuttiSum, comm, nullptr));
      EXPECT_EQ(value, 2);
      EXPECT_OK(tuttiCommDeregister(comm, handle));
      expect_error(tuttiCommRegister(comm, nullptr, 1, &handle), tuttiInvalidArgument, "buff is NULL");
      expect_error(tuttiCommRegister(comm, &value, 1, nullptr), tuttiInvalidArgument, "handle is NULL");
      expect_error(tuttiCommRegister(comm, &value, -1, &handle), tuttiInvalidArgument, "size is");
      expect_error(tuttiCommDeregister(comm, &value), tuttiInvalidArgument, "not a live registration");
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }
}

TEST(RdmaSettings, ABadValueFailsInitByName) {
  const tuttiUniqueId id = new_id();
  for (const auto& [name, value] : {std::pair{"TUTTI_RDMA_DEVICE", "mlx5_0:x"},
                                    {"TUTTI_RDMA_DEVICE", ":1"},
                                    {"TUTTI_RDMA_GID", "-1"},
                                    {"TUTTI_RDMA_TC", "256"},
                                    {"TUTTI_RDMA_SL", "16"},
                                    {"TUTTI_RDMA_PKEY", "65536"},
                                    {"TUTTI_NET_TIMEOUT", "999ms"},
                                    {"TUTTI_NET_TIMEOUT", "601"},
                                    {"TUTTI_NET_TIMEOUT", "0"},
                                    {"TUTTI_NET_TIMEOUT", "none"}}) {
    const Setting setting(name, value);
    tuttiComm_t comm = nullptr;
    expect_error(tuttiCommInitRank(&comm, 1, id, 0), tuttiInvalidArgument, name, value);
  }
}

TEST_F(Verbs, ADeviceThatIsNotThereFailsInitWithThoseThatAre) {
  const Setting only("TUTTI_TRANSPORT", "rdma,tcp");
  const Setting device("TUTTI_RDMA_DEVICE", "mlx5_0");
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = nullptr;
    EXPECT_NE(tuttiCommInitRank(&comm, 2, seat.id, seat.rank), tuttiSuccess);
    EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("rxe1:1 GID 1 (192.0.2.2)"));
  });
}

TEST_F(Verbs, IsChosenBetweenHostsBesideSharedMemory) {
  const Setting hosts("TUTTI_TEST_HOSTS", "aabb");
  const Setting algorithm("TUTTI_ALGO", "direct");
  on_processes(4, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    expect_exact_sum(comm, seat);
    EXPECT_EQ(transports_of(comm), "rdma+shm");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST_F(Verbs, PinsUnderEightMiBForAPeerAndNothingAfterwards) {
  const Setting only("TUTTI_TRANSPORT", "rdma");
  const Setting algorithm("TUTTI_ALGO", "tree");  // which uses both channels for collectives
  on_processes(2, [](const Seat& seat) {
    tuttiComm_t comm = joined_across_the_cable(seat);
    expect_exact_sum(comm, seat);
    int value = 0;
    EXPECT_OK((seat.rank == 0 ? tuttiSend(&value, 1, tuttiInt, 1, comm, nullptr)
                              : tuttiRecv(&value, 1, tuttiInt, 0, comm, nullptr)));
    void* left_registered = nullptr;
    EXPECT_OK(tuttiCommRegister(comm, &value, sizeof value, &left_registered));
    EXPECT_THAT(pinned_kib(), testing::AllOf(testing::Gt(1024), testing::Lt(8192)));
    EXPECT_OK(tuttiCommDestroy(comm));
    EXPECT_EQ(pinned_kib(), 0);
  });
}

// The processor is barred from both buffers, so any copy would crash.
TEST_F(Verbs, RegisteredBuffersAreNotCopiedAtEitherEnd) {
  const Setting only("TUTTI_TRANSPORT", "rdma");
  on_processes(2, [](const Seat& seat) {
    constexpr std::size_t kBytes = 2 << 20;
    tuttiComm_t comm = joined_across_the_cable(seat);
    const Mapping memory = map_shared(anonymous_memory(kBytes), 0, kBytes);
    const std::span values(reinterpret_cast<int*>(memory.get()), kBytes / sizeof(int));
    if (seat.rank == 0) std::iota(values.begin(), values.end(), 1);
    void* handle = nullptr;
    ASSERT_OK(tuttiCommRegister(comm, memory.get(), kBytes, &handle));
    ASSERT_EQ(mprotect(memory.get(), kBytes, PROT_NONE), 0);
    EXPECT_OK((seat.rank == 0 ? tuttiSend(memory.get(), kBytes, tuttiChar, 1, comm, nullptr)
                              : tuttiRecv(memory.get(), kBytes, tuttiChar, 0, comm, nullptr)));
    ASSERT_EQ(mprotect(memory.get(), kBytes, PROT_READ), 0);
    for (int i = 0; i < std::ssize(values); ++i) ASSERT_EQ(values[i], i + 1);
    EXPECT_OK(tuttiCommDeregister(comm, handle));
    expect_error(tuttiCommDeregister(comm, handle), tuttiInvalidArgument, "not a live registration");
    // It ends with no destroy, which the peer's call must survive.
  });
}

TEST_F(Verbs, ARegisteredBufferIsNotReadAfterItsCallHasFailed) {
  const Setting only("TUTTI_TRANSPORT", "rdma");
  std::latch reused(1);
  std::latch tried(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::vector<char> data(64 << 10, 'a');
    void* handle = nullptr;
    ASSERT_OK(tuttiCommRegister(comm, data.data(), data.size(), &handle));
    const auto transfer = [&] {
      return seat.rank == 0 ? tuttiSend(data.data(), data.size(), tuttiChar, 1, comm, nullptr)
                            : tuttiRecv(data.data(), data.size(), tuttiChar, 0, comm, nullptr);
    };
    EXPECT_OK(transfer());
    if (seat.rank == 0) {
      tuttiRequest_t request = nullptr;
      tuttiGroupStart();
      transfer();
      EXPECT_OK(tuttiGroupEndAsync(&request, 0.2));
      EXPECT_OK(tuttiCommRevoke(comm, 0));
      EXPECT_EQ(tuttiRequestWait(request, -1), tuttiInvalidUsage);
      tuttiRequestFree(request);
      std::ranges::fill(data, 'b');
      reused.count_down();
      tried.wait();
    } else {
      reused.wait();
      EXPECT_EQ(transfer(), tuttiRemoteError);
      tried.count_down();
    }
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

// Rank 0 sends the start of its memory, filled with `value`.
void expect_to_arrive(char value, void* memory, tuttiComm_t comm, const Seat& seat) {
  std::vector<char> data(64 << 10);
  if (seat.rank == 0) {
    std::fill_n(static_cast<char*>(memory), data.size(), value);
    EXPECT_OK(tuttiSend(memory, data.size(), tuttiChar, 1, comm, nullptr));
  } else {
    EXPECT_OK(tuttiRecv(data.data(), data.size(), tuttiChar, 0, comm, nullptr));
    EXPECT_EQ(std::ranges::count(data, value), data.size()) << value;
  }
}

TEST_F(Verbs, SendsNoOldPagesAfterAForkOrAFree) {
  const Setting only("TUTTI_TRANSPORT", "rdma");
  on_processes(2, [](const Seat& seat) {
    constexpr std::size_t kBytes = 2 << 20;
    tuttiComm_t comm = joined(seat);
    void* memory = nullptr;
    void* handle = nullptr;
    ASSERT_OK(tuttiMemAlloc(&memory, kBytes));
    ASSERT_OK(tuttiCommRegister(comm, memory, 1 << 20, &handle));
    expect_to_arrive('a', memory, comm, seat);
    if (seat.rank == 0) {
      if (fork() == 0) _exit(*static_cast<char*>(memory) == 'a' ? tuttiMemFree(memory) : 1);
      int status = -1;
      wait(&status);
      EXPECT_EQ(status, 0);
    }
    expect_to_arrive('b', memory, comm, seat);
    ASSERT_OK(tuttiMemFree(memory));
    ASSERT_OK(tuttiMemAlloc(&memory, kBytes));
    expect_to_arrive('c', memory, comm, seat);
    EXPECT_OK(tuttiCommDeregister(comm, handle));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

// Rank 2 registers nothing, so that each pairing of registered and plain memory occurs.
void check_registered_collectives(const Seat& seat) {
  constexpr int kCount = 36'001;
  constexpr int kAll = 3 * kCount;
  tuttiComm_t comm = joined(seat);
  Ints memory(2 * kAll);
  void* handle = nullptr;
  ASSERT_OK(
      tuttiCommRegister(comm, memory.data(), seat.rank == 2 ? 0 : memory.size() * sizeof(int), &handle));
  const int own = seat.rank * kCount;
  for (const bool in_place : {false, true}) {
    int* const input = memory.data();
    int* const output = in_place ? input : input + kAll;
    // Element i of rank r's input is 4i + r.
    const auto check = [&](const char* name, const auto& call, const int* result, int count,
                           const auto& expected) {
      for (int i = 0; i < kAll; ++i) input[i] = 4 * i + seat.rank;
      ASSERT_OK(call()) << name;
      for (int i = 0; i < count; ++i) {
        if (result[i] != expected(i)) FAIL() << name << ", element " << i;
      }
    };
    check(
        "all_reduce", [&] { return tuttiAllReduce(input, output, kAll, tuttiInt, tuttiSum, comm, nullptr); },
        output, kAll, [](int i) { return 12 * i + 3; });
    check(
        "broadcast", [&] { return tuttiBroadcast(input, output, kAll, tuttiInt, 0, comm, nullptr); }, output,
        kAll, [](int i) { return 4 * i; });
    check(
        "all_gather", [&] { return tuttiAllGather(input + own, output, kCount, tuttiInt, comm, nullptr); },
        output, kAll, [](int i) { return 4 * i + i / kCount; });
    check(
        "reduce_scatter",
        [&] { return tuttiReduceScatter(input, output + own, kCount, tuttiInt, tuttiSum, comm, nullptr); },
        output + own, kCount, [&](int i) { return 12 * (own + i) + 3; });
    check(
        "all_to_all", [&] { return tuttiAlltoAll(input, output, kCount, tuttiInt, comm, nullptr); }, output,
        kAll, [&](int i) { return 4 * (own + i % kCount) + i / kCount; });
  }
  EXPECT_OK(tuttiCommDestroy(comm));
}

TEST_F(Verbs, CollectivesAreExactOnRegisteredBuffers) {
  const Setting only("TUTTI_TRANSPORT", "rdma");
  for (const char* family : {"ring", "tree", "direct"}) {
    SCOPED_TRACE(family);
    const Setting algorithm("TUTTI_ALGO", family);
    on_threads(3, check_registered_collectives);
  }
}

TEST_F(Verbs, LowMemlockLetsTcpTakeOverAndSaysWhy) {
  const Setting hosts("TUTTI_TEST_HOSTS", "ab");
  on_processes(2, [](const Seat& seat) {
    if (seat.rank == 1) limit_memlock(64);
    testing::internal::CaptureStderr();
    tuttiComm_t comm = joined(seat);
    expect_exact_sum(comm, seat);
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::ContainsRegex(
                    "not using rdma: .*needs at least 20[0-9][0-9] KiB.*limit is 64 KiB.*ulimit -l"));
    EXPECT_EQ(transports_of(comm), "tcp");
    Ints buffer(1 << 20);
    void* handle = nullptr;
    EXPECT_OK(tuttiCommRegister(comm, buffer.data(), buffer.size(), &handle));
    EXPECT_EQ(handle == nullptr, seat.rank == 1);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST_F(Verbs, LowMemlockFailsBothRanksIfRdmaIsForced) {
  const Setting only("TUTTI_TRANSPORT", "rdma");
  on_processes(2, [](const Seat& seat) {
    if (seat.rank == 1) limit_memlock(64);
    tuttiComm_t comm = joined(seat);
    // Both ends of the link fail, and a rank may hear of its peer's failure before it has its own.
    const tuttiResult_t result = barrier(comm);
    expect_error(result, result == tuttiRemoteError ? result : tuttiSystemError, "needs at least",
                 "limit is 64 KiB", "ulimit -l unlimited");
    EXPECT_OK(tuttiCommAbort(comm));
  });
}

TEST_F(Verbs, AKilledPeerFailsARankThatOnlyReceives) {
  const Setting only("TUTTI_TRANSPORT", "rdma");
  const Ints ends = ends_of_processes(2, [](const Seat& seat) {
    tuttiComm_t comm = joined_across_the_cable(seat);
    int value = 0;
    if (seat.rank == 1) {
      EXPECT_OK(tuttiRecv(&value, 1, tuttiInt, 0, comm, nullptr));
      raise(SIGKILL);
    }
    tuttiResult_t result = tuttiSend(&value, 1, tuttiInt, 1, comm, nullptr);
    if (result == tuttiSuccess) result = tuttiRecv(&value, 1, tuttiInt, 1, comm, nullptr);
    expect_error(result, tuttiRemoteError, "rank 1");
    EXPECT_OK(tuttiCommAbort(comm));
  });
  EXPECT_THAT(ends, testing::ElementsAre(0, -SIGKILL));
}

TEST_F(Verbs, TcpTakesOverIfTheFabricCarriesNothing) {
  const Setting hosts("TUTTI_TEST_HOSTS", "ab");
  on_processes(2, [](const Seat& seat) {
    std::optional<Blackout> blackout;
    if (seat.rank == 0) blackout.emplace();
    testing::internal::CaptureStderr();
    tuttiComm_t comm = joined_across_the_cable(seat);
    expect_exact_sum(comm, seat);
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::ContainsRegex("not using rdma: .*rxe0:1 GID 1"));
    EXPECT_EQ(transports_of(comm), "tcp");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST_F(Verbs, SendsThatEachWaitForTheOthersReceiveAreADeadlock) {
  const Setting only("TUTTI_TRANSPORT", "rdma");
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    const std::vector<char> data(4 << 20);
    expect_error(tuttiSend(data.data(), data.size(), tuttiChar, 1 - seat.rank, comm, nullptr),
                 tuttiInvalidUsage, "deadlock: ");
    EXPECT_OK(tuttiCommAbort(comm));
  });
}

// Last, since it leaves the cable out.
TEST_F(Verbs, ALinkTakenDownFailsTheSenderAndTheRankThatWaitsForIt) {
  const Setting timeout("TUTTI_NET_TIMEOUT", "3");
  const Setting only("TUTTI_TRANSPORT", "rdma");
  on_processes(2, [](const Seat& seat) {
    tuttiComm_t comm = joined_across_the_cable(seat);
    tuttiComm_t copy = nullptr;
    ASSERT_OK(tuttiCommSplit(comm, 0, 0, &copy, nullptr));
    int value = 0;
    const auto transfer = [&](tuttiComm_t on) {
      return seat.rank == 0 ? tuttiSend(&value, 1, tuttiInt, 1, on, nullptr)
                            : tuttiRecv(&value, 1, tuttiInt, 0, on, nullptr);
    };
    ASSERT_OK(transfer(copy));
    ASSERT_OK(transfer(comm));
    if (seat.rank == 0) {
      ASSERT_EQ(std::system("/sbin/ip link set veth1 down"), 0);
    }
    expect_error(transfer(comm), tuttiRemoteError, "rank 1", "RDMA: transport retry counter exceeded");
    // Two sends that wait only for the cable are no deadlock.
    expect_error(tuttiSend(&value, 1, tuttiInt, 1 - seat.rank, copy, nullptr), tuttiRemoteError, "RDMA: ");
    EXPECT_OK(tuttiCommAbort(copy));
    EXPECT_OK(tuttiCommAbort(comm));
  });
}

}  // namespace
}  // namespace tutti::test
