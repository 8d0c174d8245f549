// Going on after a failure.
#include <array>
#include <csignal>

#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

using testing::ElementsAre;

tuttiResult_t try_shrink(tuttiComm_t comm, std::vector<int> excluded, tuttiComm_t* smaller,
                         int flags = TUTTI_SHRINK_ABORT) {
  return tuttiCommShrink(comm, excluded.data(), static_cast<int>(excluded.size()), smaller, nullptr, flags);
}

TEST(Shrink, LeavesOutTheDeadEvenRankZero) {
  const std::vector<int> ends = ends_of_processes(4, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    hear_from_all(seat, comm, 0);
    if (seat.rank == 0) raise(SIGKILL);
    EXPECT_EQ(barrier(comm), tuttiRemoteError);
    EXPECT_THAT(failed_ranks(comm), ElementsAre(0));
    tuttiComm_t smaller = nullptr;
    ASSERT_OK(try_shrink(comm, {0}, &smaller));
    EXPECT_OK(tuttiCommDestroy(comm));
    EXPECT_THAT(all_of_them(smaller, seat.rank), ElementsAre(1, 2, 3));
    EXPECT_OK(tuttiCommDestroy(smaller));
  });
  EXPECT_THAT(ends, ElementsAre(-SIGKILL, 0, 0, 0));
}

TEST(Shrink, FailsAtAFurtherDeathAndWorksWhenTriedAgain) {
  const std::vector<int> ends = ends_of_processes(4, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    hear_from_all(seat, comm, 3);
    if (seat.rank == 3) raise(SIGKILL);
    EXPECT_EQ(barrier(comm), tuttiRemoteError);
    if (seat.rank == 0) raise(SIGKILL);
    tuttiComm_t smaller = comm;
    expect_error(try_shrink(comm, {3}, &smaller), tuttiRemoteError, "shrink: rank 0 (host ");
    EXPECT_EQ(smaller, nullptr);
    ASSERT_OK(try_shrink(comm, failed_ranks(comm), &smaller));
    EXPECT_THAT(all_of_them(smaller, seat.rank), ElementsAre(1, 2));
    EXPECT_OK(tuttiCommDestroy(smaller));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
  EXPECT_THAT(ends, ElementsAre(-SIGKILL, 0, 0, -SIGKILL));
}

TEST(Shrink, LeavesAHealthyParentUsable) {
  on_threads(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    tuttiComm_t smaller = nullptr;
    if (seat.rank != 1) {
      ASSERT_OK(try_shrink(comm, {1, 1}, &smaller, TUTTI_SHRINK_DEFAULT));
      EXPECT_THAT(all_of_them(smaller, seat.rank), ElementsAre(0, 2));
    }
    EXPECT_THAT(all_of_them(comm, seat.rank), ElementsAre(0, 1, 2));
    EXPECT_OK(tuttiCommDestroy(smaller));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Shrink, FailsRanksThatExcludeDifferentOnes) {
  on_threads(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    tuttiComm_t smaller = nullptr;
    if (seat.rank < 2) {
      expect_error(try_shrink(comm, seat.rank == 0 ? std::vector{2} : std::vector<int>(), &smaller,
                              TUTTI_SHRINK_DEFAULT),
                   tuttiInvalidUsage, "exclude different ranks",
                   seat.rank == 0 ? "keeps rank 0, rank 1." : "keeps rank 0, rank 1, rank 2.");
    }
    EXPECT_OK(barrier(comm));
    if (seat.rank < 2) {
      ASSERT_OK(try_shrink(comm, {2}, &smaller, TUTTI_SHRINK_DEFAULT));
      EXPECT_THAT(all_of_them(smaller, seat.rank), ElementsAre(0, 1));
    }
    EXPECT_OK(tuttiCommDestroy(smaller));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Shrink, NamesAllWhoHaveNotComePastTheTimeout) {
  std::array<tuttiComm_t, 3> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 3, nullptr));
  tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
  config.timeoutMs = 100;
  tuttiComm_t copy = nullptr;
  expect_error(tuttiCommShrink(comms[0], nullptr, 0, &copy, &config, TUTTI_SHRINK_DEFAULT), tuttiRemoteError,
               "shrink: rank 0 is waiting for rank 1 (host ", "), rank 2 (host ");
  for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
}

TEST(Revoke, EndsACallInAnotherThreadAndLeavesACommunicatorThatCanBeSplit) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    int never = 0;
    if (seat.rank == 0) {
      const std::jthread revoker([&] { EXPECT_OK(tuttiCommRevoke(comm, 0)); });
      expect_error(tuttiRecv(&never, 1, tuttiInt, 1, comm, nullptr), tuttiInvalidUsage, "rank 0 has revoked");
    } else {
      expect_error(tuttiBcast(&never, 1, tuttiInt, 0, comm, nullptr), tuttiRemoteError, "rank 0",
                   "has revoked");
      EXPECT_OK(tuttiCommRevoke(comm, 0));
    }
    EXPECT_EQ(state_after(tuttiInProgress, comm), tuttiSuccess);
    EXPECT_THAT(failed_ranks(comm), testing::IsEmpty());
    tuttiComm_t reversed = nullptr;
    ASSERT_OK(tuttiCommSplit(comm, 0, -seat.rank, &reversed, nullptr));
    EXPECT_THAT(all_of_them(reversed, seat.rank), ElementsAre(1, 0));
    EXPECT_OK(tuttiCommDestroy(reversed));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

tuttiComm_t start_joining(const Seat& seat) {
  tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
  config.blocking = 0;
  tuttiComm_t comm = nullptr;
  EXPECT_EQ(init_on_host(host_of(seat.rank), &comm, seat, &config), tuttiInProgress);
  return comm;
}

TEST(NonBlocking, CallsReturnAtOnceAndArePolled) {
  const tuttiUniqueId id = new_id();
  std::array comms{start_joining({0, 2, id}), tuttiComm_t{}};
  expect_error(barrier(comms[0]), tuttiInvalidArgument, "not ready");
  comms[1] = start_joining({1, 2, id});
  const auto await_both = [](const auto& both) {
    for (tuttiComm_t comm : both) EXPECT_OK(state_after(tuttiInProgress, comm));
  };
  await_both(comms);

  std::array values{1, 10};
  EXPECT_EQ(tuttiAllReduce(values.data(), values.data(), 1, tuttiInt, tuttiSum, comms[0], nullptr),
            tuttiInProgress);
  tuttiAllReduce(&values[1], &values[1], 1, tuttiInt, tuttiSum, comms[1], nullptr);
  await_both(comms);
  EXPECT_THAT(values, ElementsAre(11, 11));

  std::array<tuttiComm_t, 2> parts{};
  EXPECT_EQ(tuttiCommSplit(comms[0], 0, 0, parts.data(), nullptr), tuttiInProgress);
  tuttiCommSplit(comms[1], TUTTI_SPLIT_NOCOLOR, 0, &parts[1], nullptr);
  await_both(comms);
  EXPECT_THAT(all_of_them(parts[0], 7), ElementsAre(7));
  for (tuttiComm_t comm : {comms[0], comms[1], parts[0], parts[1]}) EXPECT_OK(tuttiCommDestroy(comm));
}

TEST(NonBlocking, AnInitThatNobodyJoinsCanBeAborted) {
  tuttiComm_t comm = start_joining({0, 2, new_id()});
  EXPECT_OK(tuttiCommAbort(comm));
  expect_error(barrier(comm), tuttiInvalidArgument, "aborted");
}

}  // namespace
}  // namespace tutti::test
