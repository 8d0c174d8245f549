// Every wait can end.
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <latch>
#include <thread>

#include "src/host/cpu_pressure.hpp"
#include "src/settings/wait_timer.hpp"
#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

TEST(Death, FailsEverySurvivorAndNamesTheDeadRankEvenToThoseNotBesideIt) {
  const Setting algorithm("TUTTI_ALGO", "all_reduce:ring");
  const std::vector<int> ends = ends_of_processes(4, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    hear_from_all(seat, comm, 2);
    if (seat.rank == 2) raise(SIGKILL);
    expect_error(barrier(comm), tuttiRemoteError, "rank 2 (host ", ") died");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
  EXPECT_THAT(ends, ElementsAre(0, 0, -SIGKILL, 0));
}

TEST(Death, ReachesAnIdleRankAndIsNotHiddenByAForkedChild) {
  const std::vector<int> ends = ends_of_processes(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    pid_t child = 0;
    if (seat.rank == 1 && (child = fork()) == 0) {
      alarm(60);
      pause();
    }
    EXPECT_OK(tuttiBcast(&child, 1, tuttiInt, 1, comm, nullptr));
    hear_from_all(seat, comm, 1);
    if (seat.rank == 1) raise(SIGKILL);
    expect_error(async_error(comm), tuttiRemoteError, "rank 1", "died");
    ASSERT_GT(child, 0);
    EXPECT_EQ(kill(child, SIGKILL), 0) << "the child was still alive";
    EXPECT_OK(tuttiCommDestroy(comm));
  });
  EXPECT_THAT(ends, ElementsAre(0, -SIGKILL));
}

TEST(Death, IsHeardOfAfterTheRanksThatWouldHavePassedItOnHaveLeft) {
  // On hosts of their own, rank 0 starts with connections to every rank but 3 and 5, and rank 5 to all but 0
  // and 2.
  const std::vector<int> ends = ends_of_processes(8, [](const Seat& seat) {
    tuttiComm_t comm = nullptr;
    ASSERT_OK(init_on_host(std::to_string(seat.rank), &comm, seat));
    hear_from_all(seat, comm, 5);
    if (seat.rank == 5) {
      std::this_thread::sleep_for(2s);  // the others leave, and the graph mends
      raise(SIGKILL);
    }
    if (seat.rank == 0) expect_error(async_error(comm), tuttiRemoteError, "rank 5 (host 5, pid ", "died");
    EXPECT_OK(tuttiCommAbort(comm));
  });
  EXPECT_THAT(ends, ElementsAre(0, 0, 0, 0, 0, -SIGKILL, 0, 0));
}

TEST(Death, EndsASplitARequestATaggedReceiveAndANonBlockingCall) {
  const std::vector<int> ends = ends_of_processes(5, [](const Seat& seat) {
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.blocking = seat.rank == 4 ? 0 : 1;
    tuttiComm_t comm = nullptr;
    init_on_host(host_of(seat.rank), &comm, seat, &config);
    ASSERT_OK(state_after(tuttiInProgress, comm));
    int value = 0;
    for (int peer = 1; peer < seat.ranks && seat.rank == 0; ++peer)
      EXPECT_OK(tuttiRecv(&value, 1, tuttiInt, peer, comm, nullptr));
    if (seat.rank == 0) raise(SIGKILL);

    const auto receive = [&] { return tuttiRecv(&value, 1, tuttiInt, 0, comm, nullptr); };
    tuttiComm_t part = nullptr;
    tuttiRequest_t request = nullptr;
    tuttiResult_t result = tuttiSend(&seat.rank, 1, tuttiInt, 0, comm, nullptr);
    if (seat.rank == 1) result = tuttiCommSplit(comm, 0, 0, &part, nullptr);
    if (seat.rank == 2) result = tuttiRecvTagged(&value, 1, tuttiInt, TUTTI_ANY_RANK, 0, nullptr, comm);
    if (seat.rank == 3) {
      tuttiGroupStart();
      receive();
      if ((result = tuttiGroupEndAsync(&request, 0)) == tuttiSuccess) result = tuttiRequestWait(request, -1);
    }
    if (seat.rank == 4 && (result = receive()) == tuttiInProgress) result = state_after(result, comm);
    expect_error(result, tuttiRemoteError, "rank 0 (host ", ") died");
    EXPECT_EQ(part, nullptr);
    EXPECT_OK(tuttiRequestFree(request));
    EXPECT_OK(tuttiCommAbort(comm));
  });
  EXPECT_THAT(ends, ElementsAre(-SIGKILL, 0, 0, 0, 0));
}

TEST(Departure, IsNoErrorAndWhatWasSentStaysReadable) {
  on_processes(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    int value = seat.rank;
    if (seat.rank > 0) {
      EXPECT_OK(tuttiSend(&value, 1, tuttiInt, 0, comm, nullptr));
      if (seat.rank == 1) {
        EXPECT_OK(tuttiCommDestroy(comm));
      }
      return;  // rank 2 exits with its communicator open
    }
    std::this_thread::sleep_for(500ms);  // several looks for the dead
    for (const int peer : {1, 2}) {
      EXPECT_OK(tuttiRecv(&value, 1, tuttiInt, peer, comm, nullptr));
      EXPECT_EQ(value, peer);
    }
    expect_error(tuttiRecv(&value, 1, tuttiInt, 2, comm, nullptr), tuttiRemoteError, "recv #2 from rank 2",
                 "has left");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Departure, FailsASenderThatFillsItsFifo) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    if (seat.rank == 0) {
      const std::vector<char> data(16 << 20);
      expect_error(tuttiSend(data.data(), data.size(), tuttiChar, 1, comm, nullptr), tuttiRemoteError,
                   "rank 1", "has left");
    }
    EXPECT_OK(tuttiCommAbort(comm));
  });
}

TEST(Crowding, IsNoticedByAThreadWhoseCoreAnotherNeedsWhateverItsCommunicatorSays) {
  cpu_set_t core{};
  CPU_SET(sched_getcpu(), &core);
  // Another program on that core can spoil an attempt, so each has threads that know nothing yet.
  std::atomic<bool> noticed = false;
  for (int attempt = 0; attempt < 1000 && !noticed; ++attempt) {
    std::latch pinned(2);
    const auto wait = [&] {
      EXPECT_EQ(sched_setaffinity(0, sizeof core, &core), 0);
      EXPECT_FALSE(host::is_crowded(host::CpuPressure::dedicated));
      pinned.arrive_and_wait();
      for (int yields = 0; yields < 16; ++yields) {
        host::yield_core(host::CpuPressure::dedicated);
        if (host::is_crowded(host::CpuPressure::dedicated)) noticed = true;
      }
    };
    const std::array threads{std::jthread(wait), std::jthread(wait)};
  }
  EXPECT_TRUE(noticed);
}

TEST(Lateness, IsWaitedFor) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    if (seat.rank == 1) std::this_thread::sleep_for(300ms);
    int sum = seat.rank + 1;
    EXPECT_OK(tuttiAllReduce(&sum, &sum, 1, tuttiInt, tuttiSum, comm, nullptr));
    EXPECT_EQ(sum, 3);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Lateness, IsAnErrorPastTheTimeoutOnTheLateRankToo) {
  const Setting timeout("TUTTI_TIMEOUT", "1");
  std::array<tuttiComm_t, 2> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
  for (tuttiComm_t comm : comms) {
    const std::jthread caller([&] {
      expect_error(barrier(comm), tuttiRemoteError, "all_reduce #1: rank 0 is waiting for rank 1 (host ",
                   "TUTTI_TIMEOUT");
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }
}

TEST(Lateness, NamesThoseThatHaveNotArrivedAndNotTheNeighbourThatWaitsForThem) {
  const Setting algorithm("TUTTI_ALGO", "all_reduce:ring");
  on_threads(4, [](const Seat& seat) {
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.timeoutMs = seat.rank == 0 ? 2500 : 0;
    tuttiComm_t comm = nullptr;
    ASSERT_OK(init_on_host(host_of(seat.rank), &comm, seat, &config));
    EXPECT_OK(tuttiBarrier(comm));
    expect_error(seat.rank == 1 ? async_error(comm) : barrier(comm), tuttiRemoteError,
                 "all_reduce #2: rank 0 is waiting for rank 1 (host ", ", pid ",
                 "whose last call was barrier #1, and gave up");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Lateness, IsNamedOnStderrOnceAfterAMinute) {
  Settings settings;
  settings.name = "data parallel";
  WaitTimer timer;
  const auto said_after = [&](std::chrono::seconds waited) {
    testing::internal::CaptureStderr();
    timer.check_time(
        settings, [] { return "rank 0 is waiting for rank 3"; }, steady_now() + waited);
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(said_after(1s), "");
  EXPECT_THAT(said_after(61s), testing::StartsWith("tutti: data parallel: rank 0 is waiting for rank 3"));
  EXPECT_EQ(said_after(1h), "");
}

TEST(Abort, EndsACallInAnotherThreadAndLaterCallsAreRefused) {
  std::array<tuttiComm_t, 2> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
  const std::jthread waiter([&] {
    const int hello = 0;
    int never = 0;
    tuttiGroupStart();
    EXPECT_OK(tuttiSend(&hello, 1, tuttiInt, 1, comms[0], nullptr));
    EXPECT_OK(tuttiRecv(&never, 1, tuttiInt, 1, comms[0], nullptr));
    expect_error(tuttiGroupEnd(), tuttiInvalidUsage, "rank 0 was aborted");
    expect_error(barrier(comms[0]), tuttiInvalidArgument, "comm has been destroyed or aborted");
  });
  int hello = 0;
  EXPECT_OK(tuttiRecv(&hello, 1, tuttiInt, 0, comms[1], nullptr));
  EXPECT_OK(tuttiCommAbort(comms[0]));
  EXPECT_OK(tuttiCommAbort(comms[0]));
  EXPECT_OK(tuttiCommDestroy(comms[1])) << "an abort is local";
}

}  // namespace
}  // namespace tutti::test
