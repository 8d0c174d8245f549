// What destroy finds, and reports, that no earlier call has.
#include <latch>

#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

using Calls = std::function<void(int rank, tuttiComm_t)>;

// The ranks make their calls and destroy at once. Returns the errors of those whose destroy failed.
std::vector<std::string> errors_at_destroy(int ranks, const Calls& calls) {
  std::vector<std::string> errors(ranks);
  std::latch all_called(ranks);
  on_threads(ranks, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    calls(seat.rank, comm);
    // A call that has failed has told the user already.
    errors[seat.rank] = tuttiGetLastError(nullptr);
    all_called.arrive_and_wait();
    if (tuttiCommDestroy(comm) != tuttiSuccess) errors[seat.rank] = tuttiGetLastError(nullptr);
  });
  std::erase(errors, "");
  return errors;
}

auto some_error_has(const std::string& pattern) { return testing::Contains(testing::ContainsRegex(pattern)); }

void call_empty(int times, tuttiComm_t comm, tuttiDataType_t type = tuttiInt) {
  while (times-- > 0) tuttiAllReduce(nullptr, nullptr, 0, type, tuttiSum, comm, nullptr);
}

TEST(Ending, FindsRanksThatAllOnlySent) {
  EXPECT_THAT(errors_at_destroy(
                  3, [](int rank, tuttiComm_t comm) { tuttiBcast(&rank, 1, tuttiInt, rank, comm, nullptr); }),
              some_error_has("broadcast #1"));
}

TEST(Ending, FindsADifferenceHoweverLongAgo) {
  EXPECT_THAT(errors_at_destroy(4,
                                [](int rank, tuttiComm_t comm) {
                                  call_empty(1, comm, rank == 2 ? tuttiFloat : tuttiInt);
                                  call_empty(1000, comm);
                                }),
              some_error_has("rank 2.*Every rank must"));
}

TEST(Ending, FindsACollectiveTooMany) {
  EXPECT_THAT(errors_at_destroy(4, [](int rank, tuttiComm_t comm) { call_empty(rank == 1 ? 3 : 2, comm); }),
              some_error_has("made [23] collectives on host memory, and rank . made [23]"));
}

TEST(Ending, FindsASendThatWasNeverReceived) {
  for (const bool tagged : {false, true}) {
    EXPECT_THAT(errors_at_destroy(3,
                                  [&](int rank, tuttiComm_t comm) {
                                    if (rank == 0)
                                      tagged ? tuttiSendTagged(&rank, 1, tuttiInt, 1, 5, comm)
                                             : tuttiSend(&rank, 1, tuttiInt, 1, comm, nullptr);
                                  }),
                some_error_has("rank 1.*never received"));
  }
}

TEST(Ending, FindsAMessageThatWasKeptForAReceiveThatNeverCame) {
  EXPECT_THAT(errors_at_destroy(2,
                                [](int rank, tuttiComm_t comm) {
                                  int data = 0;
                                  if (rank == 0) tuttiSendTagged(&data, 1, tuttiInt, 1, 5, comm);
                                  rank == 0 ? tuttiSendTagged(&data, 1, tuttiInt, 1, 6, comm)
                                            : tuttiRecvTagged(&data, 1, tuttiInt, 0, 6, nullptr, comm);
                                }),
              some_error_has("tag 5.*never received"));
}

TEST(Ending, ByLeaveAndAbortLosesNothingOnceZeroCopySendsHaveEnded) {
  constexpr std::size_t kBytes = 1 << 20;
  std::latch aborted(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    void* memory = nullptr;
    ASSERT_OK(tuttiMemAlloc(&memory, kBytes));
    for (int round = 0; round < 3; ++round)
      EXPECT_OK(tuttiBcast(memory, kBytes, tuttiChar, 0, comm, nullptr));
    int value = seat.rank == 0 ? 7 : 0;
    if (seat.rank == 0) {
      EXPECT_OK(tuttiSend(&value, 1, tuttiInt, 1, comm, nullptr));
      tuttiRequestFree(started([&] { return tuttiRecv(memory, 1, tuttiInt, 1, comm, nullptr); }));
      EXPECT_OK(tuttiCommLeave(comm, 1));
      EXPECT_OK(tuttiCommAbort(std::exchange(comm, nullptr)));
      aborted.count_down();
    } else {
      aborted.wait();
      EXPECT_OK(tuttiRecv(&value, 1, tuttiInt, 0, comm, nullptr));
      EXPECT_EQ(value, 7);
    }
    EXPECT_OK(tuttiCommAbort(comm));
    EXPECT_OK(tuttiMemFree(memory));
  });
}

TEST(Ending, ReportsAFailureInTheBackgroundThatNobodyHasAskedFor) {
  std::latch under_way(1);
  std::latch failed(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::array<int, 2> data{};
    const auto call = [&] {
      return tuttiAllReduce(data.data(), data.data(), 1 + seat.rank, tuttiInt, tuttiSum, comm, nullptr);
    };
    if (seat.rank == 0) {
      tuttiRequestFree(started(call));
      under_way.count_down();
      failed.wait();
      std::this_thread::sleep_for(std::chrono::milliseconds(200));  // so that the worker is the first to know
      expect_error(tuttiCommDestroy(comm), tuttiInvalidUsage, "same count");
    } else {
      under_way.wait();
      EXPECT_EQ(call(), tuttiInvalidUsage);
      failed.count_down();
      EXPECT_OK(tuttiCommDestroy(comm));
    }
  });
}

}  // namespace
}  // namespace tutti::test
