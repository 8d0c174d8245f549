// Two hosts on a network that drops packets, resets connections, or lets only one side dial. The tests sleep
// for most of their time, so each runs its cases side by side.
#include <fstream>

#include "tests/faults/holdings.hpp"
#include "tests/faults/stage.hpp"
#include "tests/faults/two_hosts.hpp"

namespace tutti::faults {
namespace {

// A job whose ranks are processes on two hosts. `places` has a letter for each rank, and host a makes the id.
class Job {
 public:
  Job(std::string places, const char* net_timeout) : places_(std::move(places)) {
    unsetenv("TUTTI_SOCKET_IFNAME");
    setenv("TUTTI_NET_TIMEOUT", net_timeout, 1);
    setenv("TUTTI_TIMEOUT", "90", 1);
  }

  void run(const std::function<void(int rank)>& body) {
    side_by_side(static_cast<int>(places_.size()), [&](int rank) {
      (places_[rank] == 'a' ? hosts.a : hosts.b).enter();
      if (rank == static_cast<int>(places_.find('a'))) id_.make();
      body(rank);
    });
  }

  [[nodiscard]] tuttiComm_t join(int rank) const {
    return test::joined({rank, static_cast<int>(places_.size()), id_.get()});
  }

  // A barrier that needs no network.
  void meet() {
    meetings_ += static_cast<int>(places_.size());
    ++*arrivals_;
    EXPECT_TRUE(eventually([&] { return *arrivals_ >= meetings_; }));
  }

  const TwoHosts hosts;

 private:
  const std::string places_;
  const SharedId id_;
  const Shared<std::atomic<int>> arrivals_;
  int meetings_ = 0;
};

class Network : public AsRoot {
 protected:
  void SetUp() override {
    AsRoot::SetUp();
    if (!IsSkipped() && std::system("command -v nft >/dev/null && command -v ss >/dev/null") != 0)
      SKIP_FOR_LACK_OF("nftables and iproute2");
  }
};

tuttiResult_t slowly_polled(tuttiComm_t comm) {
  tuttiResult_t state = tuttiSuccess;
  eventually([&] { return tuttiCommGetAsyncError(comm, &state) != tuttiSuccess || state != tuttiSuccess; });
  return state;
}

void expect_job_to_end_well(tuttiComm_t comm) {
  expect_every_call_right(comm);
  EXPECT_THAT(test::failed_ranks(comm), testing::IsEmpty());
  EXPECT_OK(tuttiCommDestroy(comm));
}

enum class Phase : std::uint8_t { init, first_use, idle, mid_call, split, destroy, count };

// TCP repeats a packet 12.6 s and 25.4 s after its loss, so this outage ends in a pause that outlasts the
// timeout.
void survive_an_outage(Phase phase, bool interface_goes_down) {
  Job job("aabb", "14");
  job.run([&](int rank) {
    std::jthread repair;
    const auto break_network_if = [&](Phase now) {
      if (now != phase) return;
      job.meet();
      if (rank == 0) {
        interface_goes_down ? job.hosts.a.run("ip link set eth0 down") : job.hosts.cut();
        repair = std::jthread([&] {
          std::this_thread::sleep_for(13.5s);
          interface_goes_down ? job.hosts.a.run("ip link set eth0 up") : job.hosts.restore();
        });
      }
      job.meet();
    };
    break_network_if(Phase::init);
    tuttiComm_t comm = job.join(rank);
    break_network_if(Phase::first_use);
    expect_every_call_right(comm);
    break_network_if(Phase::idle);
    if (phase == Phase::idle) std::this_thread::sleep_for(22s);
    break_network_if(Phase::mid_call);
    EXPECT_OK((Trial{Trial::all_reduce, 300'007}.run(comm)));
    break_network_if(Phase::split);
    tuttiComm_t copy = nullptr;
    EXPECT_OK(tuttiCommShrink(comm, nullptr, 0, &copy, nullptr, TUTTI_SHRINK_DEFAULT));
    expect_job_to_end_well(copy);
    break_network_if(Phase::destroy);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

// New connections are refused meanwhile, as they would be if the peer had died.
void survive_an_outage_that_rejects() {
  Job job("ab", "14");
  job.run([&](int rank) {
    tuttiComm_t comm = job.join(rank);
    expect_every_call_right(comm);
    job.meet();
    if (rank == 0) {
      for (const PretendHost* host : {&job.hosts.a, &job.hosts.b})
        TwoHosts::filter(*host, "meta l4proto tcp reject");
      std::this_thread::sleep_for(7s);
      job.hosts.restore();
    }
    job.meet();
    expect_job_to_end_well(comm);
  });
}

TEST_F(Network, AnOutageShorterThanTheTimeoutIsSurvivedInEveryPhase) {
  side_by_side(2 * static_cast<int>(Phase::count) + 1, [](int index) {
    if (index == 2 * static_cast<int>(Phase::count)) return survive_an_outage_that_rejects();
    SCOPED_TRACE(fmt::format("phase {}, interface down: {}", index / 2, index % 2));
    survive_an_outage(static_cast<Phase>(index / 2), index % 2 != 0);
  });
}

void cut_off(bool busy) {
  Job job("aabb", "1");
  job.run([&](int rank) {
    tuttiComm_t comm = job.join(rank);
    EXPECT_OK(Trial{}.run(comm));
    job.meet();
    if (rank == 0) job.hosts.cut();
    job.meet();
    const tuttiResult_t result = busy ? Trial{Trial::all_reduce, 300'007}.run(comm) : slowly_polled(comm);
    expect_error(result, tuttiRemoteError, "its host was cut off", "TUTTI_NET_TIMEOUT");
    const int first = rank / 2 * 2;
    EXPECT_THAT(test::failed_ranks(comm), ElementsAre(2 - first, 3 - first));
    comm = without_the_failed(comm);
    EXPECT_THAT(test::all_of_them(comm, rank), ElementsAre(first, first + 1));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

// Rank 1 would wait for longer, so it first hears of the outage from the rank that has given it up.
void give_up_on_one_side() {
  Job job("ab", "1");
  job.run([&](int rank) {
    if (rank == 1) setenv("TUTTI_NET_TIMEOUT", "60", 1);
    tuttiComm_t comm = job.join(rank);
    job.meet();
    if (rank == 0) {
      job.hosts.cut();
      EXPECT_EQ(slowly_polled(comm), tuttiRemoteError);
      job.hosts.restore();
    } else {
      expect_error(slowly_polled(comm), tuttiRemoteError, "could not reach rank 1, and has given it up");
    }
    EXPECT_THAT(test::failed_ranks(comm), ElementsAre(1 - rank));
    job.meet();
    comm = without_the_failed(comm);
    EXPECT_THAT(test::all_of_them(comm, rank), ElementsAre(rank));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

void drop_large_packets(const TwoHosts& hosts) {
  for (const PretendHost* host : {&hosts.a, &hosts.b}) {
    host->run("ip link set eth0 mtu 9000 gso_max_segs 1");
    TwoHosts::filter(*host, "meta length gt 1500 drop");
  }
}

void lose_large_packets_in_a_call() {
  Job job("ab", "1");
  drop_large_packets(job.hosts);
  job.run([&](int rank) {
    tuttiComm_t comm = job.join(rank);
    EXPECT_OK(Trial{}.run(comm));
    expect_error(Trial{Trial::all_reduce, 300'007}.run(comm), tuttiRemoteError, "small packets get from rank",
                 "MTU");
    EXPECT_THAT(test::failed_ranks(comm), testing::IsEmpty());
    job.meet();
    EXPECT_OK(tuttiCommAbort(comm));
  });
}

// The message fits the socket's buffer, so the send returns and the sender has left when its data sticks.
void lose_large_packets_at_destroy() {
  Job job("ab", "1");
  drop_large_packets(job.hosts);
  job.run([&](int rank) {
    tuttiComm_t comm = job.join(rank);
    std::vector<char> message(4000);
    if (rank == 0) {
      EXPECT_OK(tuttiSend(message.data(), message.size(), tuttiChar, 1, comm, nullptr));
      expect_error(tuttiCommDestroy(comm), tuttiRemoteError, "MTU");
    } else {
      expect_error(tuttiRecv(message.data(), message.size(), tuttiChar, 0, comm, nullptr), tuttiRemoteError,
                   "MTU");
      EXPECT_OK(tuttiCommAbort(comm));
    }
  });
}

// The stop outlasts the timeout and its margin, while the peers dial the stopped rank, send to it, or wait
// for it.
void stop_a_rank(Phase phase) {
  Job job("abb", "1");
  job.run([&](int rank) {
    std::optional<Child> stopper;
    const auto stop_if = [&](Phase now, Clock::duration delay) {
      if (now != phase || rank != 1) return;
      stopper.emplace([&, pid = getpid()] {
        std::this_thread::sleep_for(delay);
        kill(pid, SIGSTOP);
        std::this_thread::sleep_for(9s);
        return kill(pid, SIGCONT);
      });
      if (now != Phase::init) std::this_thread::sleep_for(100ms);
    };
    stop_if(Phase::init, 200ms);
    if (rank == 0) std::this_thread::sleep_for(500ms);
    tuttiComm_t comm = job.join(rank);
    stop_if(Phase::first_use, 0ms);
    expect_every_call_right(comm);
    stop_if(Phase::mid_call, 0ms);
    EXPECT_OK((Trial{Trial::broadcast, 3'000'007}.run(comm)));
    stop_if(Phase::split, 0ms);
    tuttiComm_t copy = nullptr;
    EXPECT_OK(tuttiCommShrink(comm, nullptr, 0, &copy, nullptr, TUTTI_SHRINK_DEFAULT));
    expect_job_to_end_well(copy);
    EXPECT_OK(tuttiCommDestroy(comm));
    if (stopper) stopper->wait();
  });
}

void reset_all_connections(const PretendHost& host) { host.run("ss -Kt state established >/dev/null 2>&1"); }

// The goodbye needs a new control connection, which the stopped rank cannot take.
void leave_a_stopped_rank_after_a_reset() {
  Job job("ab", "1");
  const Shared<std::atomic<pid_t>> stopped;
  job.run([&](int rank) {
    tuttiComm_t comm = job.join(rank);
    if (rank == 1) *stopped = getpid();
    job.meet();
    std::jthread resumer;
    if (rank == 0) {
      kill(*stopped, SIGSTOP);
      reset_all_connections(job.hosts.a);
      resumer = std::jthread([&] {
        std::this_thread::sleep_for(10s);
        kill(*stopped, SIGCONT);
      });
      EXPECT_OK(tuttiCommDestroy(comm));
    }
    job.meet();
    if (rank == 0) return;
    std::this_thread::sleep_for(500ms);
    EXPECT_THAT(test::failed_ranks(comm), testing::IsEmpty());
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST_F(Network, ALongerSilenceIsBlamedOnTheHostOrTheMtuButNeverOnAStop) {
  const std::vector<std::function<void()>> cases{[] { cut_off(false); },
                                                 [] { cut_off(true); },
                                                 give_up_on_one_side,
                                                 lose_large_packets_in_a_call,
                                                 lose_large_packets_at_destroy,
                                                 leave_a_stopped_rank_after_a_reset,
                                                 [] { stop_a_rank(Phase::init); },
                                                 [] { stop_a_rank(Phase::first_use); },
                                                 [] { stop_a_rank(Phase::mid_call); },
                                                 [] { stop_a_rank(Phase::split); }};
  side_by_side(static_cast<int>(cases.size()), [&](int index) {
    SCOPED_TRACE(fmt::format("case {}", index));
    cases[index]();
  });
}

TEST_F(Network, AControlConnectionThatIsResetIsDialledAgainAndStillCarriesADeath) {
  side_by_side(1, [](int) {
    Job job("ab", "30");
    job.run([&](int rank) {
      tuttiComm_t comm = job.join(rank);
      for (int reset = 0; reset < 6; ++reset) {
        job.meet();
        if (rank == 0) reset_all_connections(reset % 2 == 0 ? job.hosts.a : job.hosts.b);
      }
      job.meet();
      expect_every_call_right(comm);
      job.meet();
      if (rank == 1) return;
      expect_error(slowly_polled(comm), tuttiRemoteError, "rank 1 (host ", ") died");
    });
  });
}

TEST_F(Network, ALinkThatIsResetIsBlamedAndBothRanksCanGoOn) {
  side_by_side(1, [](int) {
    Job job("abab", "30");
    job.run([&](int rank) {
      tuttiComm_t comm = job.join(rank);
      EXPECT_OK(Trial{}.run(comm));
      job.meet();
      if (rank == 0) reset_all_connections(job.hosts.a);
      job.meet();
      expect_error(Trial{}.run(comm), tuttiRemoteError, "the link between rank", "Both ranks are alive");
      EXPECT_THAT(test::failed_ranks(comm), testing::IsEmpty());
      expect_job_to_end_well(without_the_failed(comm));
    });
  });
}

TEST_F(Network, AHostThatCanOnlyDialOutTakesPart) {
  constexpr std::array kPlaces{"ab", "ba", "abab", "bbba", "aaab"};
  side_by_side(2 * kPlaces.size(), [&](int index) {
    const std::string places = kPlaces.at(index / 2);
    SCOPED_TRACE(places);
    setenv("TUTTI_SOCKETS", "2", 1);
    Job job(places, "30");
    TwoHosts::filter(job.hosts.b,
                     index % 2 == 0 ? "tcp flags == syn drop" : "tcp flags == syn reject with tcp reset");
    job.run([&](int rank) {
      tuttiComm_t comm = job.join(rank);
      // The receiver makes no call until this send has ended, so the library must have it dial.
      const int sender = static_cast<int>(places.rfind('a'));
      const int receiver = static_cast<int>(places.find('b'));
      int value = rank;
      if (rank == sender) {
        EXPECT_OK(tuttiSend(&value, 1, tuttiInt, receiver, comm, nullptr));
      }
      job.meet();
      if (rank == receiver) {
        EXPECT_OK(tuttiRecv(&value, 1, tuttiInt, sender, comm, nullptr));
        EXPECT_EQ(value, sender);
      }
      // Whichever rank comes first, one that can be reached must introduce the others.
      tuttiComm_t reversed = nullptr;
      tuttiComm_t copy = nullptr;
      ASSERT_OK(tuttiCommSplit(comm, 0, -rank, &reversed, nullptr));
      ASSERT_OK(tuttiCommShrink(reversed, nullptr, 0, &copy, nullptr, TUTTI_SHRINK_DEFAULT));
      expect_job_to_end_well(copy);
      EXPECT_OK(tuttiCommDestroy(reversed));
      expect_job_to_end_well(comm);
    });
  });
}

// The receivers make no call until all sends have ended, so each must be asked to dial, and all at once.
TEST_F(Network, ManyRanksThatCanOnlyDialOutAreReachedAtOnce) {
  side_by_side(1, [](int) {
    constexpr int kRanksOnAHost = 20;
    Job job(std::string(kRanksOnAHost, 'a') + std::string(kRanksOnAHost, 'b'), "30");
    TwoHosts::filter(job.hosts.b, "tcp flags == syn reject with tcp reset");
    job.run([&](int rank) {
      tuttiComm_t comm = job.join(rank);
      int value = rank + 1;
      if (rank == 0) {
        EXPECT_OK(tuttiGroupStart());
        for (int peer = kRanksOnAHost; peer < 2 * kRanksOnAHost; ++peer)
          EXPECT_OK(tuttiSend(&value, 1, tuttiInt, peer, comm, nullptr));
        EXPECT_OK(tuttiGroupEnd());
      }
      job.meet();
      if (rank >= kRanksOnAHost) {
        EXPECT_OK(tuttiRecv(&value, 1, tuttiInt, 0, comm, nullptr));
        EXPECT_EQ(value, 1);
      }
      job.meet();
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  });
}

int established_connections() {
  int count = 0;
  for (const char* path : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);)
      count += line.find(" 01 0") != std::string::npos ? 1 : 0;
  }
  return count;
}

TEST_F(Network, ManyCommunicatorsShareOneThreadAndTheSameControlConnections) {
  side_by_side(1, [](int) {
    Job job("aabb", "30");
    job.run([&](int rank) {
      const int threads = Holdings::now().threads;
      std::vector<tuttiComm_t> comms{job.join(rank)};
      while (comms.size() < 50) {
        ASSERT_OK(
            tuttiCommShrink(comms[0], nullptr, 0, &comms.emplace_back(), nullptr, TUTTI_SHRINK_DEFAULT));
      }
      // Each of a host's two ranks has one neighbour on the other host. The id's maker had the thread
      // already.
      EXPECT_TRUE(eventually([] { return established_connections() == 2; })) << established_connections();
      EXPECT_EQ(Holdings::now().threads, threads + (rank == 0 ? 0 : 1));
      job.meet();
      for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
    });
  });
}

}  // namespace
}  // namespace tutti::faults
