// Waits that must end, and calls that must go on, whatever other ranks and communicators do meanwhile.
#include <array>
#include <cstdlib>
#include <latch>

#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

// The group's send on the first communicator shows that it has started. Its receive on the second is answered
// only after the abort has returned.
void abort_beside_a_waiting_call(const std::function<tuttiResult_t()>& end_group) {
  std::array<tuttiComm_t, 2> first{};
  const tuttiUniqueId second_id = new_id();
  on_threads(2, [&](const Seat& seat) {
    first.at(seat.rank) = joined(seat);
    tuttiComm_t second = joined({seat.rank, 2, second_id});
    int sent = 7;
    int received = 0;
    if (seat.rank == 0) {
      EXPECT_OK(tuttiGroupStart());
      EXPECT_OK(tuttiSend(&sent, 1, tuttiInt, 1, first[0], nullptr));
      EXPECT_OK(tuttiRecv(&received, 1, tuttiInt, 1, second, nullptr));
      end_group();
    } else {
      EXPECT_OK(tuttiRecv(&received, 1, tuttiInt, 0, first[1], nullptr));
      EXPECT_OK(tuttiCommAbort(first[0]));
      tuttiSend(&sent, 1, tuttiInt, 0, second, nullptr);
      EXPECT_OK(tuttiCommAbort(first[1]));
    }
    tuttiCommDestroy(second);
  });
}

TEST(Abort, DoesNotWaitForAGroupsCallOnAnotherCommunicator) { abort_beside_a_waiting_call(tuttiGroupEnd); }

TEST(Abort, DoesNotWaitForABackgroundCallOnAnotherCommunicator) {
  abort_beside_a_waiting_call([] {
    tuttiRequest_t request = nullptr;
    EXPECT_OK(tuttiGroupEndAsync(&request, 0));
    return ended(request);
  });
}

TEST(Background, AReceiveFromAnyRankOutlivesTheOthersAndTakesItsOwnRanksSend) {
  std::latch posted(1);
  std::latch gone(2);
  on_threads(3, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    if (seat.rank != 0) {
      posted.wait();
      EXPECT_OK(tuttiCommDestroy(comm));
      return gone.count_down();
    }
    int received = 0;
    int source = -1;
    tuttiRequest_t listener =
        started([&] { return tuttiRecvTagged(&received, 1, tuttiInt, TUTTI_ANY_RANK, 4, &source, comm); });
    posted.count_down();
    gone.wait();
    EXPECT_EQ(tuttiRequestWait(listener, 2), tuttiInProgress);
    const int sent = 9;
    EXPECT_OK(tuttiSendTagged(&sent, 1, tuttiInt, 0, 4, comm));
    EXPECT_OK(ended(listener));
    EXPECT_EQ(received, sent);
    EXPECT_EQ(source, 0);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

// Rank 1 has sent its part of the split when it quits, and rank 0 starts only after that.
void split_after_a_member_quits(const std::function<void(tuttiComm_t)>& quit) {
  const std::vector<int> ends = ends_of_processes(2, [&](const Seat& seat) {
    // An exit leaves the newest communicator first, so a rank that has left `side` has left `comm` too.
    tuttiComm_t side = joined(seat);
    tuttiComm_t comm = nullptr;
    ASSERT_OK(tuttiCommSplit(side, 0, 0, &comm, nullptr));
    EXPECT_OK(barrier(comm));
    tuttiComm_t part = nullptr;
    int token = 0;
    if (seat.rank == 1) {
      const std::jthread quitter([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        quit(comm);
        EXPECT_OK(tuttiSend(&token, 1, tuttiInt, 0, side, nullptr));
        tuttiRecv(&token, 1, tuttiInt, 0, side, nullptr);  // keeps this process until rank 0 has left
      });
      EXPECT_NE(tuttiCommSplit(comm, 0, 0, &part, nullptr), tuttiSuccess);
    } else {
      tuttiRecv(&token, 1, tuttiInt, 1, side, nullptr);
      expect_error(tuttiCommSplit(comm, 0, 0, &part, nullptr), tuttiRemoteError, "rank 1");
    }
    EXPECT_EQ(part, nullptr);
  });
  EXPECT_EQ(ends[0], 0);
}

TEST(Split, EndsWhenAMemberAborts) { split_after_a_member_quits(tuttiCommAbort); }

TEST(Split, EndsWhenAMemberRevokes) {
  split_after_a_member_quits([](tuttiComm_t comm) { tuttiCommRevoke(comm, 0); });
}

TEST(Split, EndsWhenAMemberExits) {
  split_after_a_member_quits([](tuttiComm_t) { std::exit(EXIT_SUCCESS); });
}

void expect_shrink_without(int excluded, const Seat& seat, tuttiComm_t comm) {
  if (seat.rank == excluded) return;
  tuttiComm_t smaller = nullptr;
  ASSERT_OK(tuttiCommShrink(comm, &excluded, 1, &smaller, nullptr, TUTTI_SHRINK_DEFAULT));
  EXPECT_THAT(all_of_them(smaller, seat.rank),
              testing::AllOf(testing::SizeIs(seat.ranks - 1), testing::Each(testing::Ne(excluded))));
  EXPECT_OK(tuttiCommDestroy(smaller));
}

TEST(Shrink, WaitsForALateRankWhileAnotherIsInTheNextShrink) {
  on_threads(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    if (seat.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    for (const int excluded : {2, 1, 0}) expect_shrink_without(excluded, seat, comm);
    EXPECT_OK(barrier(comm));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Shrink, TakesTheSameListManyTimes) {
  on_threads(4, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    for (int round = 0; round < 20; ++round) expect_shrink_without(1, seat, comm);
    EXPECT_OK(barrier(comm));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

// Each rank names the other as the root, so both wait and no message shows the mismatch.
TEST(Disagreements, AreFoundHoweverManyCallsAreQueuedBehind) {
  for (const std::array<int, 2> queued : {std::array{500, 500}, {700, 150}, {0, 600}}) {
    on_threads(2, [&](const Seat& seat) {
      tuttiComm_t comm = joined(seat);
      std::vector<int> data(1 + queued.at(seat.rank));
      std::vector<tuttiRequest_t> requests(data.size());
      for (std::size_t call = 0; call < data.size(); ++call) {
        tuttiGroupStart();
        tuttiBcast(&data[call], 1, tuttiInt, call == 0 ? 1 - seat.rank : 0, comm, nullptr);
        tuttiGroupEndAsync(&requests[call], 0);
      }
      for (tuttiRequest_t request : requests) ended(request);
      expect_error(barrier(comm), tuttiInvalidUsage, "broadcast #", "Every rank must");
      tuttiCommDestroy(comm);
    });
  }
}

// Only rank 1 passes a count of 0 to the first call. Empty calls wait for no one, so it runs far ahead.
TEST(Disagreements, AreFoundByAllWhenOneRankIsFarAheadBeforeTheyStart) {
  std::latch ahead(1);
  on_threads(3, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    int data = 0;
    if (seat.rank != 1) ahead.wait();
    tuttiBcast(&data, seat.rank == 1 ? 0 : 1, tuttiInt, 1, comm, nullptr);
    if (seat.rank == 1) {
      for (int call = 0; call < 1000; ++call) tuttiBcast(&data, 0, tuttiInt, 1, comm, nullptr);
      ahead.count_down();
    }
    EXPECT_EQ(barrier(comm), tuttiInvalidUsage) << tuttiGetLastError(nullptr);
    tuttiCommDestroy(comm);
  });
}

tuttiComm_t used_at_exit = nullptr;

// The test's verdict has been given by now, so only the exit status can report a failure.
void sum_and_destroy(tuttiComm_t comm) {
  if (!comm) return;
  int sum = 1;
  if (tuttiAllReduce(&sum, &sum, 1, tuttiInt, tuttiSum, comm, nullptr) == tuttiSuccess && sum == 3 &&
      tuttiCommDestroy(comm) == tuttiSuccess)
    return;
  std::fprintf(stderr, "At exit: %s\n", tuttiGetLastError(nullptr));
  std::_Exit(EXIT_FAILURE);
}

struct GlobalOwner {
  tuttiComm_t comm = nullptr;
  ~GlobalOwner() { sum_and_destroy(comm); }
} global_owner;

TEST(Ending, AnExitHandlerFromBeforeInitCanMakeCallsAndDestroy) {
  on_processes(3, [](const Seat& seat) {
    ASSERT_EQ(std::atexit([] { sum_and_destroy(used_at_exit); }), 0);
    used_at_exit = joined(seat);
  });
}

TEST(Ending, AGlobalsDestructorCanMakeCallsAndDestroy) {
  on_processes(3, [](const Seat& seat) { global_owner.comm = joined(seat); });
}

}  // namespace
}  // namespace tutti::test
