// Waits that can never end fail. Those that look the same, but that another thread could end, are only late.
#include <fstream>

#include "tests/faults/stage.hpp"
#include "transport/shm/fifo.hpp"

namespace tutti::faults {
namespace {

// Each rank has one communicator with all ranks, and may split others from it.
struct Scenario {
  int ranks;
  std::function<void(int rank, tuttiComm_t world)> body;
};

void run_all(const std::vector<Scenario>& scenarios) {
  side_by_side(scenarios.size(), [&](int index) {
    SCOPED_TRACE(fmt::format("scenario {}", index));
    const Scenario& scenario = scenarios[index];
    side_by_side(2, [&](int apart) {
      const Shared<std::atomic<int>> finished;
      play(hosts_for(scenario.ranks, apart != 0), [&](const Seat& seat) {
        tuttiComm_t world = test::joined(seat);
        scenario.body(seat.rank, world);
        // A rank that went would give the others another error.
        ++*finished;
        EXPECT_TRUE(eventually([&] { return *finished == scenario.ranks; }));
        EXPECT_OK(tuttiCommAbort(world));
      });
    });
  });
}

tuttiComm_t part_of(tuttiComm_t world, int color = 0) {
  tuttiComm_t part = nullptr;
  EXPECT_OK(tuttiCommSplit(world, color, 0, &part, nullptr));
  return part;
}

int word = 0;

tuttiResult_t tagged_receive(int peer, int tag, tuttiComm_t comm) {
  return tuttiRecvTagged(&word, 1, tuttiInt, peer, tag, nullptr, comm);
}

template <typename... Phrases>
void expect_deadlock(tuttiResult_t result, const Phrases&... phrases) {
  expect_error(result, tuttiInvalidUsage, "deadlock: ", phrases...);
}

void receive_each_others_tags(int rank, tuttiComm_t world) {
  EXPECT_OK(tuttiSendTagged(&word, 1, tuttiInt, 1 - rank, 5, world));
  expect_deadlock(tagged_receive(1 - rank, 6, world), "recv from rank 0 with tag 6",
                  "recv from rank 1 with tag 6");
}

void send_with_a_tag_into_a_barrier(int rank, tuttiComm_t world) {
  const std::vector<char> data(32 << 20);
  expect_deadlock(
      rank == 0 ? tuttiSendTagged(data.data(), data.size(), tuttiChar, 1, 5, world) : tuttiBarrier(world),
      "send to rank 1 with tag 5", "barrier #1");
}

void receive_from_itself(int rank, tuttiComm_t world) {
  expect_deadlock(tagged_receive(rank, 5, world), "only the same thread");
}

TEST(Deadlocks, OfTaggedCallsAreFound) {
  run_all({{2, receive_each_others_tags}, {2, send_with_a_tag_into_a_barrier}, {1, receive_from_itself}});
}

constexpr auto kLongerThanASearch = 2s;

void leave_one_communicator_to_a_slow_thread(int rank, tuttiComm_t world) {
  tuttiComm_t copy = part_of(world);
  if (rank == 1) {
    EXPECT_OK(tuttiBarrier(copy));
    EXPECT_OK(tuttiBarrier(world));
  } else {
    const std::jthread slow([&] {
      std::this_thread::sleep_for(kLongerThanASearch);
      EXPECT_OK(tuttiBarrier(copy));
    });
    EXPECT_OK(tuttiBarrier(world));
  }
  EXPECT_OK(tuttiCommDestroy(copy));
}

void send_late_behind_a_request(int rank, tuttiComm_t world) {
  tuttiRequest_t request = test::started([&] { return tagged_receive(1 - rank, 5, world); });
  if (rank == 0) {
    EXPECT_EQ(tuttiRequestWait(request, Seconds(kLongerThanASearch).count()), tuttiInProgress);
  } else {
    EXPECT_OK(tuttiRequestWait(request, -1));
  }
  EXPECT_OK(tuttiSendTagged(&rank, 1, tuttiInt, 1 - rank, 5, world));
  EXPECT_OK(test::ended(request));
}

// Ranks 0 and 1 wait for each other on different communicators, but rank 1 has begun both calls.
void overtake_while_a_third_is_late(int rank, tuttiComm_t world) {
  tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
  config.algorithm = "ring";
  tuttiComm_t ring = nullptr;
  ASSERT_OK(tuttiCommSplit(world, 0, -rank, &ring, &config));
  if (rank == 2) std::this_thread::sleep_for(kLongerThanASearch);
  const auto first = [&] { return tuttiBarrier(ring); };
  tuttiRequest_t request = rank == 1 ? test::started(first) : nullptr;
  if (rank != 1) {
    EXPECT_OK(first());
  }
  EXPECT_OK(tuttiBarrier(world));
  EXPECT_OK(test::ended(request));
  EXPECT_OK(tuttiCommDestroy(ring));
}

TEST(Deadlocks, AreNotFoundWhereACallCanStillCome) {
  run_all({{2, leave_one_communicator_to_a_slow_thread},
           {2, send_late_behind_a_request},
           {3, overtake_while_a_third_is_late}});
}

// In these two, rank 0 runs ahead of rank 1 until their FIFO is full, and rank 1 waits for the call that rank
// 0 will make next. Room is made when rank 2 starts the last act.
enum class Act : std::uint8_t { first, second, last };

tuttiResult_t repeat(int times, const std::function<tuttiResult_t()>& call) {
  tuttiResult_t result = tuttiSuccess;
  for (; times > 0 && result == tuttiSuccess; --times) result = call();
  return result;
}

int run_ahead(int least, const std::atomic<Act>& act, const std::function<tuttiResult_t()>& call) {
  int calls = 0;
  while ((calls < least || act != Act::last) && call() == tuttiSuccess) ++calls;
  return calls;
}

void stop_and_resume(pid_t pid, std::atomic<Act>& act) {
  std::this_thread::sleep_for(kLongerThanASearch / 2);
  kill(pid, SIGSTOP);
  EXPECT_TRUE(eventually([&] {
    std::string status;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), status);
    return status.find(") T ") != std::string::npos;
  }));
  act = Act::second;
  std::this_thread::sleep_for(kLongerThanASearch / 2);
  act = Act::last;
  kill(pid, SIGCONT);
}

void make_room_after_a_stop(int rank, tuttiComm_t world, std::atomic<Act>& act) {
  constexpr int kExpected = 2 * shm::kMostHeaders / shm::kCreditsPerFifo;
  const std::vector<int> pids = test::all_of_them(world, getpid());
  const auto receive = [&] { return tuttiRecv(&word, 1, tuttiInt, 0, world, nullptr); };
  int calls = 0;
  if (rank == 0) {
    EXPECT_TRUE(eventually([&] { return act != Act::first; }));
    calls = run_ahead(kExpected, act, [&] { return tuttiSend(&word, 1, tuttiInt, 1, world, nullptr); });
    std::this_thread::sleep_for(kLongerThanASearch / 4);
    EXPECT_OK(tuttiSendTagged(&calls, 1, tuttiInt, 1, 5, world));
  } else if (rank == 1) {
    tuttiGroupStart();
    tuttiRecvTagged(&calls, 1, tuttiInt, 0, 5, nullptr, world);
    repeat(kExpected, receive);
    EXPECT_OK(tuttiGroupEnd());
    EXPECT_OK(repeat(calls - kExpected, receive));
  } else {
    stop_and_resume(pids[1], act);
  }
}

void make_room_by_forwarding(int rank, tuttiComm_t world, std::atomic<Act>& act) {
  constexpr int kBegun = shm::kMostHeaders * 3 / 2;
  const auto broadcast = [&] { return tuttiBcast(&word, 1, tuttiInt, 0, world, nullptr); };
  int calls = 0;
  if (rank == 0) {
    calls = run_ahead(kBegun, act, broadcast);
    for (const int peer : {1, 2}) EXPECT_OK(tuttiSendTagged(&calls, 1, tuttiInt, peer, 5, world));
    return;
  }
  if (rank == 2) {
    std::this_thread::sleep_for(kLongerThanASearch);
    act = Act::last;
  }
  tuttiRequest_t request = test::started([&] { return repeat(kBegun, broadcast); });
  EXPECT_OK(tuttiRecvTagged(&calls, 1, tuttiInt, 0, 5, nullptr, world));
  EXPECT_OK(test::ended(request));
  EXPECT_OK(repeat(calls - kBegun, broadcast));
}

TEST(Deadlocks, AreNotFoundWhereASenderLacksOnlyRoom) {
  side_by_side(2, [](int scenario) {
    setenv("TUTTI_ALGO", "ring", 1);
    const Shared<std::atomic<Act>> act;
    play("aaa", [&](const Seat& seat) {
      tuttiComm_t world = test::joined(seat);
      std::array{make_room_after_a_stop, make_room_by_forwarding}.at(scenario)(seat.rank, world, *act);
      EXPECT_OK(tuttiBarrier(world));
      EXPECT_OK(tuttiCommDestroy(world));
    });
  });
}

TEST(Deadlocks, OfRanksThatOneThreadDrivesAreReportedWithTheRemedy) {
  side_by_side(1, [](int) {
    setenv("TUTTI_TIMEOUT", "0.5", 1);
    std::array<tuttiComm_t, 2> comms{};
    ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
    expect_error(tuttiBarrier(comms[0]), tuttiRemoteError, "rank 0 is waiting for rank 1", "in one group");
  });
}

TEST(Deadlocks, ThatCannotBeToldFromLatenessSayWhoWaitsForWhom) {
  const auto body = [](int rank, tuttiComm_t world) {
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.timeoutMs = rank == 0 ? 3000 : 0;
    tuttiComm_t copy = nullptr;
    ASSERT_OK(tuttiCommSplit(world, 0, 0, &copy, &config));
    std::jthread caller([&] {
      if (rank == 1) {
        EXPECT_EQ(tuttiBarrier(world), tuttiRemoteError);
      } else {
        expect_error(tuttiBarrier(copy), tuttiRemoteError, "barrier #1: rank 0 is waiting for rank 1 (host ",
                     "and whose process waits for rank 0 in barrier #2 of another communicator");
        EXPECT_OK(tuttiCommAbort(world));
      }
    });
    caller.join();
    EXPECT_OK(tuttiCommAbort(copy));
  };
  run_all({{2, body}});
}

}  // namespace
}  // namespace tutti::faults
