// A rank that ends while what it has sent over TCP is still in its own kernel.
#include "tests/faults/stage.hpp"
#include "tests/faults/two_hosts.hpp"

namespace tutti::faults {
namespace {

constexpr std::size_t kTailBytes = 200'000;

// The sender's buffer takes the whole message, and the receiver's little of it.
struct NarrowHosts : TwoHosts {
  NarrowHosts() {
    for (const PretendHost* host : {&a, &b})
      host->run(
          "echo 4096 4000000 4000000 >/proc/sys/net/ipv4/tcp_wmem; echo 4096 16384 16384 "
          ">/proc/sys/net/ipv4/tcp_rmem");
  }
};

class Delivery : public AsRoot {
 protected:
  // Each rank is a process on a host of its own. `after_first` runs when rank 0's has ended.
  static void play_pair(const std::function<void(int rank, tuttiComm_t)>& body,
                        const std::function<void(const TwoHosts&)>& after_first = {}) {
    side_by_side(1, [&](int) {
      unsetenv("TUTTI_SOCKET_IFNAME");
      setenv("TUTTI_TIMEOUT", "20", 1);
      const NarrowHosts hosts;
      const SharedId id;
      const auto rank_body = [&](int rank) {
        (rank == 0 ? hosts.a : hosts.b).enter();
        if (rank == 1) id.make();
        body(rank, test::joined({rank, 2, id.get()}));
        return testing::Test::HasFailure() ? 1 : 0;
      };
      Child first([&] { return rank_body(0); });
      Child second([&] { return rank_body(1); });
      EXPECT_EQ(first.wait(), 0);
      if (after_first) after_first(hosts);
      EXPECT_EQ(second.wait(), 0);
    });
  }

  static tuttiResult_t send_tail(int rank, tuttiComm_t comm) {
    const std::vector<char> data(kTailBytes, 7);
    return tuttiSend(data.data(), data.size(), tuttiChar, 1 - rank, comm, nullptr);
  }
};

TEST_F(Delivery, SurvivesTheEndOfItsSenderAndOfItsInterface) {
  enum class Way : std::uint8_t { destroy, exit, leave, leave_and_destroy };
  for (const Way way : {Way::destroy, Way::exit, Way::leave, Way::leave_and_destroy}) {
    play_pair(
        [&](int rank, tuttiComm_t comm) {
          if (rank == 0) {
            EXPECT_OK(send_tail(rank, comm));
            if (way == Way::exit) std::exit(0);
            if (way == Way::leave_and_destroy) {
              const std::vector<char> more(32 << 20);
              tuttiRequest_t request = test::started(
                  [&] { return tuttiSend(more.data(), more.size(), tuttiChar, 1, comm, nullptr); });
              EXPECT_OK(tuttiCommLeave(comm, 0));
              EXPECT_EQ(test::ended(request), tuttiRemoteError);
            }
            if (way == Way::leave) {
              EXPECT_OK(tuttiCommLeave(comm, 1));
              EXPECT_OK(tuttiCommAbort(std::exchange(comm, nullptr)));
            }
          } else {
            std::this_thread::sleep_for(1s);
            std::vector<char> data(kTailBytes);
            EXPECT_OK(tuttiRecv(data.data(), data.size(), tuttiChar, 0, comm, nullptr));
            EXPECT_EQ(std::ranges::count(data, 7), kTailBytes);
            if (way == Way::leave_and_destroy) tuttiCommAbort(std::exchange(comm, nullptr));
          }
          const tuttiResult_t result = tuttiCommDestroy(comm);
          // The start of the second message is in the way too, and nobody receives that.
          EXPECT_EQ(result, way == Way::leave_and_destroy && rank == 0 ? tuttiRemoteError : tuttiSuccess);
        },
        [](const TwoHosts& hosts) { hosts.a.run("ip link delete eth0"); });
  }
}

TEST_F(Delivery, SurvivesAnExitWithAnotherSendInProgress) {
  play_pair([](int rank, tuttiComm_t comm) {
    std::vector<char> data(32 << 20);
    if (rank == 0) {
      EXPECT_OK(send_tail(rank, comm));
      tuttiRequestFree(
          test::started([&] { return tuttiSendTagged(data.data(), data.size(), tuttiChar, 1, 0, comm); }));
      std::this_thread::sleep_for(200ms);
      std::exit(0);
    }
    std::this_thread::sleep_for(1500ms);
    EXPECT_OK(tuttiRecv(data.data(), kTailBytes, tuttiChar, 0, comm, nullptr));
    EXPECT_OK(tuttiCommAbort(comm));
  });
}

TEST_F(Delivery, IsNotWaitedForOnceTheRankIsAborted) {
  const Shared<std::atomic<bool>> ended;
  play_pair([&](int rank, tuttiComm_t comm) {
    if (rank == 0) {
      EXPECT_OK(send_tail(rank, comm));
      const std::jthread watchdog([&] {
        std::this_thread::sleep_for(300ms);
        EXPECT_OK(tuttiCommAbort(comm));
      });
      EXPECT_NE(tuttiCommDestroy(comm), tuttiSuccess);
      EXPECT_THAT(tuttiGetLastError(nullptr), testing::HasSubstr("aborted"));
      *ended = true;
    } else {
      EXPECT_TRUE(eventually([&] { return ended->load(); }));
      EXPECT_OK(tuttiCommAbort(comm));
    }
  });
}

TEST_F(Delivery, ThatFailsIsReportedByDestroy) {
  const Shared<std::atomic<bool>> sent;
  play_pair([&](int rank, tuttiComm_t comm) {
    if (rank == 0) {
      EXPECT_OK(send_tail(rank, comm));
      *sent = true;
      expect_error(tuttiCommDestroy(comm), tuttiRemoteError, "has not reached rank 1");
    } else {
      EXPECT_TRUE(eventually([&] { return sent->load(); }));
      EXPECT_OK(tuttiCommAbort(comm));
    }
  });
}

TEST_F(Delivery, ThatNeitherRankTakesHoldsUpNoExitAndIsPrinted) {
  const Descriptor output = anonymous_memory(0);
  const Shared<std::atomic<int>> sent;
  play_pair([&](int rank, tuttiComm_t comm) {
    EXPECT_OK(send_tail(rank, comm));
    ++*sent;
    EXPECT_TRUE(eventually([&] { return *sent == 2; }));
    dup2(output.get(), STDERR_FILENO);
    std::exit(0);
  });
  std::string text(1000, '\0');
  EXPECT_GT(pread(output.get(), text.data(), text.size(), 0), 0);
  EXPECT_THAT(text, testing::HasSubstr("exits, but not all that it sent has arrived"));
  EXPECT_THAT(text, testing::Not(testing::HasSubstr("TUTTI_TIMEOUT")));
}

TEST_F(Delivery, DoesNotKeepAPeerWaitingForAnotherMessage) {
  play_pair([](int rank, tuttiComm_t comm) {
    if (rank == 0) {
      EXPECT_OK(send_tail(rank, comm));
      std::exit(0);
    }
    expect_error(tuttiBarrier(comm), tuttiRemoteError, "rank 0", "has left");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

}  // namespace
}  // namespace tutti::faults
