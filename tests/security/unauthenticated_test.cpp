// Only the job's ranks get in: at the process's port, and at the Unix sockets of the id and of a host.
#include <sys/un.h>

#include <filesystem>
#include <set>
#include <thread>

#include "src/bootstrap/unique_id.hpp"
#include "tests/host/support.hpp"
#include "tests/security/crowd.hpp"

namespace tutti::test {
namespace {

SocketAddress leader_of(const tuttiUniqueId& id, const std::string& host) {
  return unix_target(handle_of(id).secret.derive("host " + host));
}

// The descriptors of this process that listen.
std::set<int> listeners() {
  std::set<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    int listens = 0;
    socklen_t length = sizeof listens;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens != 0) found.insert(fd);
  }
  return found;
}

// Three ranks on two hosts.
class CrowdedJob : public testing::Test {
 protected:
  std::jthread join(int rank) {
    return std::jthread([this, rank] {
      EXPECT_OK(init_on_host(rank < 2 ? "a" : "b", &comms.at(rank), {rank, 3, id}));
    });
  }

  // Waits until the job has that many listeners.
  [[nodiscard]] std::vector<SocketAddress> listening_addresses(std::size_t count) const {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      std::set<int> own = listeners();
      for (const int fd : inherited) own.erase(fd);
      if (own.size() != count) continue;
      std::vector<SocketAddress> targets;
      std::ranges::transform(own, std::back_inserter(targets), address_of);
      return targets;
    }
  }

  // Links are made at their first use, so this calls at the ranks' listeners.
  void work_and_end(const std::function<void()>& before_ending = [] {}) {
    std::vector<std::jthread> ranks(3);
    for (int rank = 0; rank < 3; ++rank) {
      ranks[rank] = std::jthread(
          [this, rank] { EXPECT_THAT(all_of_them(comms.at(rank), rank), testing::ElementsAre(0, 1, 2)); });
    }
    ranks.clear();
    before_ending();
    for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
  }

  // Spelt so, it gives a port that no id of an earlier test still holds.
  const Setting loopback{"TUTTI_SOCKET_IFNAME", "=lo"};
  const std::set<int> inherited = listeners();
  const tuttiUniqueId id = new_id();
  std::array<tuttiComm_t, 3> comms{};
};

TEST_F(CrowdedJob, StartsWithStrangersAtEveryListener) {
  Crowd crowd;
  {
    const std::jthread first = join(0);
    // These are the process's port, and the Unix sockets of the id and of the host.
    for (const SocketAddress& acceptor : listening_addresses(3)) crowd.gather_at(acceptor);
    const std::array others = {join(1), join(2)};
  }
  work_and_end();
}

TEST_F(CrowdedJob, MakesItsLinksWhileStrangersKeepComing) {
  { const std::array ranks = {join(0), join(1), join(2)}; }
  const std::vector<SocketAddress> ports = listening_addresses(1);
  Crowd crowd;
  for (const SocketAddress& port : ports) crowd.gather_at(port);
  std::jthread more([&] {
    for (const SocketAddress& port : ports) Crowd().gather_at(port);
  });
  work_and_end([&] { more.join(); });
}

TEST(UnauthenticatedPeers, AreNotBelievedWhenTheyListen) {
  const tuttiUniqueId id = new_id();
  const SocketAddress target = leader_of(id, "a");
  const Descriptor impostor(socket(AF_UNIX, SOCK_STREAM, 0));
  ASSERT_EQ(bind(impostor.get(), reinterpret_cast<const sockaddr*>(&target.storage), target.length), 0);
  ASSERT_EQ(listen(impostor.get(), 1), 0);
  const std::jthread rank([&] {
    tuttiComm_t comm = nullptr;
    expect_error(init_on_host("a", &comm, {0, 2, id}), tuttiRemoteError, "does not know the id's secret");
  });
  const Descriptor caller(accept(impostor.get(), nullptr, nullptr));
  ClientHello hello{};
  ASSERT_EQ(recv(caller.get(), &hello, sizeof hello, MSG_WAITALL), sizeof hello);
  tell(caller,
       ServerHello{Token{}, hello.proof});  // the one proof that it has, with the tokens that it covers
  EXPECT_EQ(recv(caller.get(), &hello, sizeof hello, 0), 0) << "the rank tells it no more";
}

TEST(Interfaces, ArePickedByNcclsSyntax) {
  EXPECT_TRUE(picks("", "eth0"));
  EXPECT_TRUE(picks("ib, eth", "eth10"));
  EXPECT_FALSE(picks("ib,eth", "veth0"));
  EXPECT_TRUE(picks("=eth0,eth1", "eth1"));
  EXPECT_FALSE(picks("=eth0,eth1", "eth10"));
  EXPECT_FALSE(picks("^docker,lo", "docker0"));
  EXPECT_TRUE(picks("^docker,lo", "eth0"));
  EXPECT_TRUE(picks("^=eth1", "eth10"));
  EXPECT_FALSE(picks("^=eth1", "eth1"));
}

}  // namespace
}  // namespace tutti::test
