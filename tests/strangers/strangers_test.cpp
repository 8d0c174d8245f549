// Only the job's ranks get in, at a host's Unix socket and at the hub's TCP port.
#include <sys/un.h>

#include <thread>

#include "src/bootstrap/unique_id.hpp"
#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

Target founder_of(const tuttiUniqueId& id, const std::string& host) {
  const std::string name = ticket_of(id).secret.derive("host " + host).public_name();
  Target target{.length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size()),
                .name = name};
  auto& address = reinterpret_cast<sockaddr_un&>(target.address);
  address.sun_family = AF_UNIX;
  name.copy(&address.sun_path[1], name.size());
  return target;
}

Descriptor call(const Target& target) {
  Descriptor stranger(socket(target.address.ss_family, SOCK_STREAM, 0));
  while (connect(stranger.get(), reinterpret_cast<const sockaddr*>(&target.address), target.length) != 0)
    poll(nullptr, 0, 1);
  return stranger;
}

struct Reply {
  Token token;
  Token proof;
};

TEST(Strangers, GetNothingAndKeepNobodyOut) {
  const tuttiUniqueId id = new_id();
  std::array<tuttiComm_t, 3> comms{};
  const auto join = [&](int rank, const char* host) {
    return std::jthread([&, rank, host] { EXPECT_OK(init_on_host(host, &comms.at(rank), {rank, 3, id})); });
  };
  std::vector<Descriptor> silent;
  {
    const std::jthread first = join(0, "a");
    for (const Target& target : {founder_of(id, "a"), targets_of(*ticket_of(id).hub).front()}) {
      for (int i = 0; i < 150; ++i) silent.push_back(call(target));
      const Descriptor parrot = call(target);
      Reply reply{};
      EXPECT_EQ(send(parrot.get(), random_token().data(), sizeof(Token), 0), sizeof(Token));
      EXPECT_EQ(recv(parrot.get(), &reply, sizeof reply, MSG_WAITALL), sizeof reply);
      reply.token = reply.proof;
      EXPECT_GT(send(parrot.get(), &reply, sizeof(Token) + sizeof(Greeting), 0), 0);
      EXPECT_EQ(recv(parrot.get(), &reply, sizeof reply, 0), 0) << "the listener's own proof is no caller's";
    }
    const std::array others = {join(1, "a"), join(2, "b")};
  }
  for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
}

TEST(Strangers, AreNotBelievedWhenTheyListen) {
  const tuttiUniqueId id = new_id();
  const Target target = founder_of(id, "a");
  const Descriptor impostor(socket(AF_UNIX, SOCK_STREAM, 0));
  ASSERT_EQ(bind(impostor.get(), reinterpret_cast<const sockaddr*>(&target.address), target.length), 0);
  ASSERT_EQ(listen(impostor.get(), 1), 0);
  const std::jthread rank([&] {
    tuttiComm_t comm = nullptr;
    expect_error(init_on_host("a", &comm, {0, 2, id}), tuttiRemoteError, "does not know the id's secret");
  });
  const Descriptor caller(accept(impostor.get(), nullptr, nullptr));
  Challenge challenge{.listener = random_token()};
  ASSERT_EQ(recv(caller.get(), &challenge.caller, sizeof(Token), MSG_WAITALL), sizeof(Token));
  Reply reply{challenge.listener, Secret(random_token()).prove(Side::listener, challenge)};
  ASSERT_EQ(send(caller.get(), &reply, sizeof reply, 0), sizeof reply);
  EXPECT_EQ(recv(caller.get(), &reply, sizeof reply, 0), 0) << "the rank proves nothing to it";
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
