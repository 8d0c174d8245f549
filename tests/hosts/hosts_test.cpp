// Ranks on hosts that are network namespaces, with no setting unless the test is about one.
#include "tests/conformance/script.hpp"
#include "tests/host/support.hpp"
#include "tests/hosts/on_two_hosts.hpp"

namespace tutti::test {
namespace {

using conformance::Workspace;

class TwoHosts : public OnTwoHosts<> {
 protected:
  void plug_ipv4() { a->plug(*b, "eth0", "10.0.0.1/24", "10.0.0.2/24"); }

  // `hosts` has a letter for each rank. Host a makes the id.
  void on_hosts(const std::string& hosts, const std::function<void(int rank, tuttiComm_t)>& body,
                const char* algorithm = "auto") {
    const tuttiUniqueId id = a->inside(new_id);
    on_threads(static_cast<int>(hosts.size()), [&](const Seat& seat) {
      (hosts[seat.rank] == 'a' ? a : b)->enter();
      tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
      config.algorithm = algorithm;
      tuttiComm_t comm = nullptr;
      ASSERT_OK(tuttiCommInitRankConfig(&comm, seat.ranks, id, seat.rank, &config));
      body(seat.rank, comm);
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }

  void expect_all_collectives_exact(const std::string& hosts, const char* algorithm = "auto") {
    SCOPED_TRACE(hosts + " " + algorithm);
    on_hosts(
        hosts,
        [&](int rank, tuttiComm_t comm) {
          for (const conformance::Kind kind : conformance::kCollectives) {
            for (const std::size_t count : {3, 100'003}) {
              Workspace workspace(rank, 2 * hosts.size() * count * sizeof(int) + 4096);
              conformance::expect_right(
                  comm, workspace,
                  {.kind = kind, .count = count, .root = static_cast<int>(count % hosts.size())});
            }
          }
        },
        algorithm);
  }

  static void all_reduce(tuttiComm_t comm, std::size_t bytes) {
    std::vector<char> data(bytes);
    EXPECT_OK(tuttiAllReduce(data.data(), data.data(), bytes, tuttiChar, tuttiSum, comm, nullptr));
  }

  const Setting any_interface{"TUTTI_SOCKET_IFNAME", nullptr};
  const Setting no_hang{"TUTTI_TIMEOUT", "60"};
};

TEST_F(TwoHosts, AllCollectivesAreExactHoweverTheRanksLie) {
  plug_ipv4();
  for (const char* hosts : {"aabb", "abab", "aaabb"}) {
    for (const char* algorithm : {"auto", "ring", "tree", "direct", "hierarchical", "two_level",
                                  "hierarchical_one_shot", "recursive"})
      expect_all_collectives_exact(hosts, algorithm);
  }
}

TEST_F(TwoHosts, RanksKnowTheirPlacesAndUseSharedMemoryWithinAHostAndTcpBetween) {
  plug_ipv4();
  const std::vector<std::pair<int, int>> host_and_local_rank = {{0, 0}, {1, 0}, {0, 1}, {1, 1}};
  on_hosts(
      "baba",
      [&](int rank, tuttiComm_t comm) {
        std::pair<int, int> place;
        EXPECT_OK(tuttiCommHostIndex(comm, &place.first));
        EXPECT_OK(tuttiCommLocalRank(comm, &place.second));
        EXPECT_EQ(place, host_and_local_rank[rank]);
        all_reduce(comm, 4 << 20);
        const char* algorithm = nullptr;
        const char* transport = nullptr;
        EXPECT_OK(tuttiCommLastRoute(comm, &algorithm, &transport));
        EXPECT_STREQ(transport, "shm+tcp");
      },
      "direct");
  EXPECT_LT(a->bytes_sent("lo") + b->bytes_sent("lo"), 100'000U);
}

TEST_F(TwoHosts, Ipv6AloneIsEnough) {
  a->plug(*b, "eth0", "fd00::1/64", "fd00::2/64");
  expect_all_collectives_exact("aabb");
}

TEST_F(TwoHosts, ADualStackHostFindsTheFamilyThatTheOtherHas) {
  a->plug(*b, "eth0", "10.0.0.1/24 fd00::1/64", "fd00::2/64");
  expect_all_collectives_exact("abab");
  b->run("ip address flush dev eth0; ip address add 10.0.0.2/24 dev eth0");
  expect_all_collectives_exact("abab");
}

TEST_F(TwoHosts, AddressesThatLeadElsewhereOrNowhereDoNoHarm) {
  // The same bridge on both hosts, and a tunnel that swallows packets; both come before the real cable.
  for (const PretendHost* host : {&*a, &*b}) {
    host->run("ip link add name docker0 type bridge");
    host->raise("docker0", "172.17.0.1/16");
  }
  a->plug(*b, "vpn0", "10.8.0.1/24", "10.8.0.2/24");
  a->run("ip neighbour add 10.8.0.2 lladdr 02:00:00:00:00:01 dev vpn0");
  b->run("ip neighbour add 10.8.0.1 lladdr 02:00:00:00:00:01 dev vpn0");
  plug_ipv4();
  expect_all_collectives_exact("aabb");
  EXPECT_GT(a->bytes_sent("vpn0"), 0U);
}

TEST_F(TwoHosts, TheSamePrivateAddressAndPortsOnBothDoNoHarm) {
  const Setting ports("TUTTI_PORT_RANGE", "5000-5002");
  a->plug(*b, "eth0", "192.168.0.1/32 10.0.1.1/32", "192.168.0.1/32 10.0.2.1/32");
  a->run("ip route add 10.0.2.1 dev eth0 src 10.0.1.1");
  b->run("ip route add 10.0.1.1 dev eth0 src 10.0.2.1");

  expect_all_collectives_exact("abab");
}

TEST_F(TwoHosts, TheInterfaceCanBeChosen) {
  plug_ipv4();
  a->plug(*b, "ib0", "10.1.0.1/24", "10.1.0.2/24");
  const Setting chosen("TUTTI_SOCKET_IFNAME", "^eth");
  on_hosts("ab", [](int, tuttiComm_t comm) { all_reduce(comm, 1 << 20); });
  EXPECT_GT(a->bytes_sent("ib0"), 1U << 20);
  EXPECT_LT(a->bytes_sent("eth0"), 10'000U);
}

TEST_F(TwoHosts, SeveralSocketsCarryTheSameData) {
  plug_ipv4();
  const Setting sockets("TUTTI_SOCKETS", "4");
  expect_all_collectives_exact("abab");
}

TEST_F(TwoHosts, ARankThatLeavesBehindASlowLinkIsNotTakenForDead) {
  plug_ipv4();
  b->run("tc qdisc add dev eth0 root tbf rate 1mbit burst 3kb latency 5ms");
  for (int round = 0; round < 3; ++round) {
    on_hosts("ab", [](int rank, tuttiComm_t comm) {
      std::vector<char> data(30'000);
      if (rank == 1) {
        EXPECT_OK(tuttiSend(data.data(), data.size(), tuttiChar, 0, comm, nullptr));
        return;
      }
      EXPECT_OK(tuttiRecv(data.data(), data.size(), tuttiChar, 1, comm, nullptr));
      // The status queries of this wait reach a rank that has said goodbye.
      expect_error(tuttiRecv(data.data(), 1, tuttiChar, 1, comm, nullptr), tuttiRemoteError, "has left");
    });
  }
}

TEST_F(TwoHosts, SendsThatWaitOnlyForASlowLinkAreNoDeadlock) {
  plug_ipv4();
  for (const PretendHost* host : {&*a, &*b}) {
    host->run("echo 4096 8192 8192 >/proc/sys/net/ipv4/tcp_wmem");
    host->run("echo 4096 1048576 1048576 >/proc/sys/net/ipv4/tcp_rmem");
    host->run("tc qdisc add dev eth0 root tbf rate 400kbit burst 3kb latency 50ms");
  }
  on_hosts("ab", [](int rank, tuttiComm_t comm) {
    std::vector<char> data(150'000, static_cast<char>(rank));
    EXPECT_OK(tuttiSend(data.data(), data.size(), tuttiChar, 1 - rank, comm, nullptr));
    EXPECT_OK(tuttiRecv(data.data(), data.size(), tuttiChar, 1 - rank, comm, nullptr));
    EXPECT_THAT(data, testing::Each(1 - rank));
  });
}

TEST_F(TwoHosts, AFailureListsWhatWasTried) {
  const Setting ports("TUTTI_PORT_RANGE", "5000");
  const Setting short_outages("TUTTI_NET_TIMEOUT", "1");
  a->plug(*b, "eth0", "10.0.0.1/24 fd00::1/64", "10.9.0.2/24");
  const tuttiUniqueId id = a->inside(new_id);
  const auto init = [&] {
    tuttiComm_t comm = nullptr;
    return tuttiCommInitRank(&comm, 2, id, 1);
  };
  b->inside([&] {
    expect_error(init(), tuttiRemoteError, "rank 1", "10.0.0.1 port 5000 (Network is unreachable)",
                 "fd00::1 port 5000 (");
    EXPECT_THAT(tuttiGetLastError(nullptr), testing::Not(testing::HasSubstr("127.0.0.1")));
  });
  const Setting another_port("TUTTI_SOCKET_IFNAME", "eth0");
  a->inside([&] { expect_error(init(), tuttiSystemError, "5000 to 5000 is taken", "TUTTI_PORT_RANGE"); });
}

TEST_F(TwoHosts, AHierarchicalAllReduceSendsEachByteAcrossOnceEachWay) {
  constexpr std::size_t kBytes = 16 << 20;
  plug_ipv4();
  on_hosts(
      "abab", [](int, tuttiComm_t comm) { all_reduce(comm, kBytes); }, "hierarchical");
  for (const PretendHost* host : {&*a, &*b}) {
    EXPECT_GT(host->bytes_sent("eth0"), kBytes);
    EXPECT_LT(host->bytes_sent("eth0"), kBytes * 5 / 4) << "headers, and room for TCP to repeat itself";
  }
}

}  // namespace
}  // namespace tutti::test
