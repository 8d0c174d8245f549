// Host calls that do not block, and tagged transfers.
#include <array>
#include <future>
#include <latch>
#include <numeric>

#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

constexpr int kPastAnyFifo = 3 << 20;  // ints

TEST(Background, CallsGoOnUnattendedAndInOrder) {
  std::latch all_started(1);
  std::latch peer_done(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::vector<int> data(kPastAnyFifo, seat.rank + 1);
    const auto sum = [&] {
      return tuttiAllReduce(data.data(), data.data(), data.size(), tuttiInt, tuttiSum, comm, nullptr);
    };
    if (seat.rank == 0) {
      const std::array requests{started(sum), started(sum)};
      EXPECT_EQ(tuttiRequestWait(requests[0], 0.01), tuttiInProgress);
      all_started.count_down();
      peer_done.wait();
      EXPECT_OK(tuttiBarrier(comm));
      for (tuttiRequest_t request : requests) EXPECT_OK(ended(request));
    } else {
      all_started.wait();
      EXPECT_OK(sum());
      EXPECT_OK(sum());
      peer_done.count_down();
      EXPECT_OK(tuttiBarrier(comm));
    }
    EXPECT_EQ(std::ranges::count(data, 6), kPastAnyFifo);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Background, ARequestGivesNoticeOfItsEndAndCanBeTimedOutBehindAnother) {
  std::latch timed_out(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    if (seat.rank == 0) {
      const auto meet = [&] { return tuttiBarrier(comm); };
      const std::array requests{started(meet), started(meet)};
      std::latch notices(2);
      const auto notice = [](void* latch) { static_cast<std::latch*>(latch)->count_down(); };
      EXPECT_OK(tuttiRequestNotify(requests[0], notice, &notices));
      EXPECT_EQ(tuttiRequestWait(requests[0], 0.01), tuttiInProgress);
      EXPECT_OK(tuttiRequestTimeOut(requests[1]));
      expect_error(tuttiRequestWait(requests[1], -1), tuttiRemoteError,
                   "barrier #1: rank 0 is waiting for rank 1");
      EXPECT_OK(tuttiRequestNotify(requests[1], notice, &notices));
      notices.wait();
      for (tuttiRequest_t request : requests) EXPECT_EQ(ended(request), tuttiRemoteError);
      timed_out.count_down();
      EXPECT_OK(tuttiCommAbort(comm));
    } else {
      timed_out.wait();
      EXPECT_OK(tuttiCommAbort(comm));
    }
  });
}

TEST(Background, ACallbackRunsOnTheLibrarysThreadWhicheverThreadEndsTheCall) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    for (int round = 0; round < 200; ++round) {
      int value = round;
      if (seat.rank == 1) {
        EXPECT_OK(barrier(comm));
        EXPECT_OK(tuttiSend(&value, 1, tuttiInt, 0, comm, nullptr));
        EXPECT_OK(barrier(comm));
        continue;
      }
      std::promise<std::thread::id> caller;
      std::future<std::thread::id> called = caller.get_future();
      tuttiRequest_t request = started([&] { return tuttiRecv(&value, 1, tuttiInt, 1, comm, nullptr); });
      const auto note = [](void* promise) {
        std::promise(std::move(*static_cast<std::promise<std::thread::id>*>(promise)))
            .set_value(std::this_thread::get_id());
      };
      EXPECT_OK(tuttiRequestNotify(request, note, &caller));
      for (int call = 0; call < 2; ++call) EXPECT_OK(barrier(comm));
      EXPECT_OK(ended(request));
      EXPECT_NE(called.get(), std::this_thread::get_id());
    }
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Background, ARequestThatIsOnlyEverTestedOrWaitedForBrieflyStillTimesOut) {
  const Setting timeout("TUTTI_TIMEOUT", "200ms");
  for (const double seconds : {0.0, 1e-4, 4e-4}) {
    std::array<tuttiComm_t, 2> comms{};
    ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
    int value = 0;
    tuttiRequest_t request = started([&] { return tuttiRecv(&value, 1, tuttiInt, 1, comms[0], nullptr); });
    while (tuttiRequestWait(request, seconds) == tuttiInProgress) continue;
    expect_error(ended(request), tuttiRemoteError, "rank 1");
    for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommAbort(comm));
  }
}

// The second receive can end only after the first one's callback has run.
TEST(Background, ACallbackIsNotHeldBackByAWaitForALaterRequest) {
  std::atomic<bool> called = false;
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::array<int, 2> values{};
    if (seat.rank == 1) {
      EXPECT_OK(barrier(comm));
      EXPECT_OK(tuttiSendTagged(values.data(), 1, tuttiInt, 0, 0, comm));
      // These keep the waiting thread at work, so that it has no other reason to let go.
      int sent = 0;
      for (; !called && sent < 10'000'000; ++sent)
        EXPECT_OK(tuttiSendTagged(nullptr, 0, tuttiInt, 0, 2, comm));
      EXPECT_TRUE(called);
      EXPECT_OK(tuttiSendTagged(&sent, 1, tuttiInt, 0, 1, comm));
    } else {
      const auto receive = [&](int tag) {
        return started([&] { return tuttiRecvTagged(&values.at(tag), 1, tuttiInt, 1, tag, nullptr, comm); });
      };
      const std::array requests{receive(0), receive(1)};
      EXPECT_OK(tuttiRequestNotify(
          requests[0], [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; }, &called));
      EXPECT_OK(barrier(comm));
      for (const int tag : {1, 0}) EXPECT_OK(ended(requests.at(tag)));
      for (int left = values[1]; left > 0; --left)
        EXPECT_OK(tuttiRecvTagged(nullptr, 0, tuttiInt, 1, 2, nullptr, comm));
    }
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Background, ANewTimeoutHoldsForACallInProgress) {
  std::latch timed_out(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    if (seat.rank == 0) {
      tuttiRequest_t request = started([&] { return tuttiBarrier(comm); });
      expect_error(tuttiCommSetTimeout(comm, -1), tuttiInvalidArgument, "timeoutMs");
      EXPECT_OK(tuttiCommSetTimeout(comm, 50));
      expect_error(tuttiRequestWait(request, -1), tuttiRemoteError, "gave up after 0.05 s",
                   "raise the timeout");
      EXPECT_OK(tuttiRequestFree(request));
      timed_out.count_down();
    }
    timed_out.wait();
    EXPECT_OK(tuttiCommAbort(comm));
  });
}

TEST(Background, SendsAndReceivesStartedApartDoNotBlockEachOther) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    const std::vector<int> out(kPastAnyFifo, seat.rank);
    std::vector<int> in(kPastAnyFifo, -1);
    tuttiRequest_t send =
        started([&] { return tuttiSend(out.data(), out.size(), tuttiInt, 1 - seat.rank, comm, nullptr); });
    EXPECT_OK(tuttiRecv(in.data(), in.size(), tuttiInt, 1 - seat.rank, comm, nullptr));
    EXPECT_OK(ended(send));
    EXPECT_EQ(std::ranges::count(in, 1 - seat.rank), kPastAnyFifo);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Background, ARequestEndsWithItsCommunicatorsAbort) {
  std::array<tuttiComm_t, 2> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
  tuttiRequest_t request = started([&] { return tuttiBarrier(comms[0]); });
  for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommAbort(comm));
  expect_error(ended(request), tuttiInvalidUsage, "rank 0 was aborted");
}

TEST(Tags, MatchInAnyOrderAndOldestFirst) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::vector<int> expected(kPastAnyFifo);
    std::iota(expected.begin(), expected.end(), 0);
    std::vector<int> data(kPastAnyFifo);
    if (seat.rank == 0) {
      EXPECT_OK(tuttiSendTagged(expected.data(), kPastAnyFifo, tuttiInt, 1, 7, comm));
      EXPECT_OK(tuttiSendTagged(&expected[5], 1, tuttiInt, 1, 7, comm));
      EXPECT_OK(tuttiSendTagged(nullptr, 0, tuttiInt, 1, INT_MAX, comm));
      EXPECT_OK(tuttiSendTagged(expected.data(), kPastAnyFifo, tuttiInt, 1, 0, comm));
    } else {
      EXPECT_OK(tuttiRecvTagged(nullptr, 0, tuttiInt, 0, INT_MAX, nullptr, comm));
      for (const int tag : {0, 7}) {
        std::ranges::fill(data, -1);
        EXPECT_OK(tuttiRecvTagged(data.data(), kPastAnyFifo, tuttiInt, 0, tag, nullptr, comm));
        EXPECT_TRUE(data == expected) << tag;
      }
      EXPECT_OK(tuttiRecvTagged(data.data(), 1, tuttiInt, 0, 7, nullptr, comm));
      EXPECT_EQ(data[0], 5);
    }
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Tags, OfALargeGroupMatchInReverse) {
  constexpr int kCalls = 3000;
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::vector<int> sent(kCalls);
    std::vector<int> received(kCalls);
    std::iota(sent.begin(), sent.end(), 0);
    tuttiGroupStart();
    for (int tag = 0, last = kCalls - 1; tag < kCalls; ++tag, --last) {
      tuttiSendTagged(&sent[tag], 1, tuttiInt, 1 - seat.rank, tag, comm);
      tuttiRecvTagged(&received[last], 1, tuttiInt, tag % 2 == 0 ? 1 - seat.rank : TUTTI_ANY_RANK, last,
                      nullptr, comm);
    }
    EXPECT_OK(tuttiGroupEnd());
    EXPECT_EQ(received, sent);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Tags, AReceiveFromAnyRankNamesItsSenderAndFailsWhenAllHaveLeft) {
  on_threads(4, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    EXPECT_OK(tuttiSendTagged(&seat.rank, 1, tuttiInt, 0, 3, comm));
    if (seat.rank == 0) {
      std::vector<int> sources(seat.ranks);
      int value = -1;
      for (int& source : sources) {
        EXPECT_OK(tuttiRecvTagged(&value, 1, tuttiInt, TUTTI_ANY_RANK, 3, &source, comm));
        EXPECT_EQ(value, source);
      }
      EXPECT_THAT(sources, testing::UnorderedElementsAre(0, 1, 2, 3));
      expect_error(tuttiRecvTagged(&value, 1, tuttiInt, TUTTI_ANY_RANK, 3, nullptr, comm), tuttiRemoteError,
                   "recv from any rank with tag 3", "all other ranks have left");
    }
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Tags, AReceiveOfAnotherSizeWritesNothing) {
  for (const bool early : {false, true}) {
    tuttiComm_t comm = joined({0, 1, new_id()});
    const std::array sent{1, 2, 3};
    std::array<int, 3> got{};
    tuttiGroupStart();
    EXPECT_OK(tuttiSendTagged(sent.data(), 3, tuttiInt, 0, 1, comm));
    if (early) {
      EXPECT_OK(tuttiGroupEnd());
      tuttiGroupStart();
    }
    EXPECT_OK(tuttiRecvTagged(got.data(), 2, tuttiInt, 0, 1, nullptr, comm));
    expect_error(tuttiGroupEnd(), tuttiInvalidUsage, "with tag 1", "passed 3 int32", "passed 2 int32");
    EXPECT_THAT(got, testing::Each(0));
    EXPECT_OK(tuttiCommDestroy(comm));
  }
}

TEST(Background, AnUnevenAllToAllWaitsForTheCollectiveBeforeIt) {
  std::latch first_has_called(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::array data{1, 1, -1, -1};
    const std::array<std::size_t, 2> counts{1, 1};
    if (seat.rank == 1) first_has_called.wait();
    tuttiRequest_t sum = started(
        [&] { return tuttiAllReduce(data.data(), data.data(), 2, tuttiInt, tuttiSum, comm, nullptr); });
    tuttiRequest_t exchange = started([&] {
      return tuttiAlltoAllV(data.data(), counts.data(), &data[2], counts.data(), tuttiInt, comm, nullptr);
    });
    if (seat.rank == 0) first_has_called.count_down();
    EXPECT_OK(ended(exchange));
    EXPECT_OK(ended(sum));
    EXPECT_THAT(data, testing::Each(2));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Background, ASendKeepsItsCopyOfABufferThatItsGroupOverwrites) {
  std::latch first_has_called(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    constexpr std::size_t kCount = 1 << 21;
    std::vector<int> data(kCount + kCount / 2, seat.rank);
    if (seat.rank == 1) first_has_called.wait();
    tuttiRequest_t swap = started([&] {
      tuttiSend(data.data(), kCount, tuttiInt, 1 - seat.rank, comm, nullptr);
      return tuttiRecv(&data[kCount / 2], kCount, tuttiInt, 1 - seat.rank, comm, nullptr);
    });
    if (seat.rank == 0) first_has_called.count_down();
    EXPECT_OK(ended(swap));
    EXPECT_EQ(std::ranges::count(data, 1 - seat.rank), kCount);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Background, AGroupWaitsForABlockingCommunicatorsCallBesideANonBlockingOnes) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t blocking = joined(seat);
    tuttiComm_t other = nullptr;
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.blocking = 0;
    tuttiCommSplit(blocking, 0, 0, &other, &config);
    ASSERT_OK(state_after(tuttiInProgress, other));
    ASSERT_OK(state_after(tuttiInProgress, blocking));
    std::array data{1, 1};
    if (seat.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    tuttiGroupStart();
    tuttiAllReduce(data.data(), data.data(), 1, tuttiInt, tuttiSum, other, nullptr);
    tuttiAllReduce(&data[1], &data[1], 1, tuttiInt, tuttiSum, blocking, nullptr);
    EXPECT_OK(tuttiGroupEnd());
    EXPECT_THAT(data, testing::Each(2));
    for (tuttiComm_t comm : {other, blocking}) EXPECT_OK(tuttiCommDestroy(comm));
  });
}

}  // namespace
}  // namespace tutti::test
