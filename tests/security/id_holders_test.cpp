// A process that has an id's bytes, but not the job's TUTTI_SECRET or not its user.
#include <gmock/gmock.h>

#include "src/bootstrap/root.hpp"
#include "src/bootstrap/unique_id.hpp"
#include "src/health/status_table.hpp"
#include "tests/conformance/arena.hpp"
#include "tests/host/support.hpp"
#include "tests/hosts/on_two_hosts.hpp"
#include "tests/other_user.hpp"
#include "tests/security/crowd.hpp"
#include "transport/socket/control_connection.hpp"
#include "transport/socket/fd_server.hpp"

namespace tutti::test {
namespace {

constexpr const char* kJobSecret = "00112233445566778899aabbccddeeff";

tuttiResult_t init_as(const Seat& seat) {
  tuttiComm_t comm = nullptr;
  return init_on_host("", &comm, seat);
}

// Takes one of two seats, and expects the other rank on the same host or not.
void work_as(int rank, const tuttiUniqueId& id, const std::string& host, bool together) {
  tuttiComm_t comm = nullptr;
  ASSERT_OK(init_on_host(host, &comm, {rank, 2, id}));
  int index = -1;
  EXPECT_OK(tuttiCommHostIndex(comm, &index));
  EXPECT_EQ(index, together ? 0 : rank);
  EXPECT_THAT(all_of_them(comm, rank), testing::ElementsAre(0, 1));
  EXPECT_OK(tuttiCommDestroy(comm));
}

void expect_id_to_work(const tuttiUniqueId& id, const std::string& second_host) {
  const std::jthread first(work_as, 0, id, "a", second_host == "a");
  work_as(1, id, second_host, second_host == "a");
}

// Whether that secret gets a caller into the handle's root.
bool opens_root(const BootstrapHandle& handle, const Secret& secret) try {
  return Connector(targets_of(handle.root.value_or(Endpoint{})), root_secret(secret)).finish([] {}).welcome;
} catch (const Unreachable&) {
  return false;
}

class IdHolders : public testing::Test {
  const Setting loopback_{"TUTTI_SOCKET_IFNAME", "lo"};
  const Setting no_hang_{"TUTTI_TIMEOUT", "60"};
};

TEST_F(IdHolders, NeedTheSecretThatTheIdWasMadeWith) {
  const tuttiUniqueId unguarded = new_id();
  const Setting secret("TUTTI_SECRET", kJobSecret);
  expect_error(init_as({1, 2, unguarded}), tuttiInvalidUsage, "rank 1 has a TUTTI_SECRET",
               "same TUTTI_SECRET");
  stop_root(handle_of(unguarded).secret);
  for (const char* second_host : {"a", "b"}) {
    const tuttiUniqueId id = new_id();
    for (const auto& [other, words] :
         {std::pair<const char*, const char*>{nullptr, "rank 1 has no TUTTI_SECRET"},
          {"ffeeddccbbaa99887766554433221100", "rank 1 has another TUTTI_SECRET"}}) {
      const Setting instead("TUTTI_SECRET", other);
      expect_error(init_as({1, 2, id}), tuttiInvalidUsage, words, "same TUTTI_SECRET");
    }
    expect_id_to_work(id, second_host);
  }
}

// Among these ids is the one that claims to need no secret.
TEST_F(IdHolders, GainNothingByAlteringTheId) {
  const Setting secret("TUTTI_SECRET", kJobSecret);
  const tuttiUniqueId id = new_id();
  const BootstrapHandle real = handle_of(id, kJobSecret);
  int accepted_without_secret = 0;
  for (std::size_t byte = 0; byte < sizeof id; ++byte) {
    tuttiUniqueId altered = id;
    altered.internal[byte] ^= 1;
    EXPECT_THROW(handle_of(altered, kJobSecret), Error) << byte;
    try {
      EXPECT_FALSE(opens_root(real, handle_of(altered).secret));
      ++accepted_without_secret;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it still asks for the secret
    }
  }
  EXPECT_EQ(accepted_without_secret, 1);
  expect_id_to_work(id, "b");
}

// The variables of torchrun on one host.
struct OneHostJob {
  Setting rank{"RANK", "0"};
  Setting ranks{"WORLD_SIZE", "2"};
  Setting local_ranks{"LOCAL_WORLD_SIZE", "2"};
  Setting run{"TORCHELASTIC_RUN_ID", "none"};
};

TEST_F(IdHolders, CannotCallTheRootOfAJobOnOneHostWithTheIdAlone) {
  const OneHostJob job;
  const tuttiUniqueId id = new_id();
  EXPECT_FALSE(opens_root(handle_of(id), handle_of(id).secret));
  expect_id_to_work(id, "b");
}

// As an inference server makes the id for a trainer.
TEST_F(IdHolders, OfTheSameUserAndHostMayMakeTheIdForAJobOnOneHost) {
  const tuttiUniqueId id = new_id();
  const OneHostJob job;
  expect_id_to_work(id, "a");
}

TEST_F(IdHolders, DoNotFollowAJobOnOneHostIntoAnUnguardedCommunicator) {
  const tuttiUniqueId id = new_id();
  const OneHostJob job;
  const auto expect_refusal = [&](int rank, const char* host) {
    tuttiComm_t comm = nullptr;
    expect_error(init_on_host(host, &comm, {rank, 2, id}), tuttiInvalidUsage, "only its own user",
                 "TUTTI_SECRET");
  };
  const std::jthread first(expect_refusal, 0, "a");
  expect_refusal(1, "b");
}

TEST_F(IdHolders, CannotPassForARankOfTheSameHost) {
  const tuttiUniqueId id = new_id();
  const BootstrapHandle handle = handle_of(id);
  ControlConnection root(Connector(targets_of(handle.root.value_or(Endpoint{})), root_secret(handle.secret))
                             .finish([] {})
                             .socket);
  root.send(ControlMessage::of(ControlMessage::Type::join,
                               PeerInfoMessage{.rank = 0, .ranks = 2, .info = {.leader = 1}}));
  expect_error(init_as({1, 2, id}), tuttiInvalidUsage, "malformed peer information from rank 0");
}

TEST_F(IdHolders, NeedNothingMoreIfALaunchersVariableIsBad) {
  const OneHostJob job;
  const Setting bad("RANK", "7");
  expect_id_to_work(new_id(), "a");
}

class OtherUsers : public OnTwoHosts<IdHolders> {
  void SetUp() override {
    if (conformance::kSanitized) GTEST_SKIP() << "the sanitizers allow no thread after a fork";
    OnTwoHosts::SetUp();
  }
};

TEST_F(OtherUsers, WhoShareTheSecretWorkAsSeparateHosts) {
  const OneHostJob job;
  const Setting secret("TUTTI_SECRET", kJobSecret);
  a->inside([] {
    const tuttiUniqueId id = new_id();
    const OtherUser other([&] { work_as(1, id, "", false); });
    work_as(0, id, "", false);
  });
}

// What one rank prints as it works in a communicator of two.
std::string stderr_of(int rank, const tuttiUniqueId& id, const std::string& host = "") {
  testing::internal::CaptureStderr();
  work_as(rank, id, host, false);
  return testing::internal::GetCapturedStderr();
}

TEST_F(OtherUsers, AreToldOnceThatTheyShareNoMemory) {
  a->inside([] {
    const std::array ids{new_id(), new_id(), new_id()};
    const OtherUser other([&] {
      EXPECT_EQ(stderr_of(0, ids[0], "another"), "");
      EXPECT_THAT(stderr_of(0, ids[1]),
                  testing::HasSubstr("rank 0 and rank 1 are on one host but run as different users"));
      EXPECT_EQ(stderr_of(0, ids[2]), "");
    });
    for (const tuttiUniqueId& id : ids) EXPECT_EQ(stderr_of(1, id), "");
  });
}

TEST_F(OtherUsers, AndOtherHostsDoNotGetIntoAJobOnOneHost) {
  a->plug(*b, "eth0", "10.0.0.1/24", "10.0.0.2/24");
  const Setting any_interface("TUTTI_SOCKET_IFNAME", nullptr);
  const tuttiUniqueId id = a->inside([] {
    const OneHostJob job;
    return new_id();
  });
  b->inside([&] {
    expect_error(init_as({1, 2, id}), tuttiInvalidUsage, "rank 1", "separate network namespace",
                 "only its own user", "TUTTI_SECRET");
  });
  a->inside([&] {
    {
      const OtherUser other([&] {
        expect_error(init_as({1, 2, id}), tuttiRemoteError, "rank 1", "only its own user", "TUTTI_SECRET");
      });
    }
    expect_id_to_work(id, "a");
  });
}

TEST_F(OtherUsers, CannotSupplyTheIdOfAJobOnOneHostWhateverItsLauncherAndSize) {
  using Variables = std::vector<std::pair<const char*, const char*>>;
  for (const Variables& variables :
       {Variables{{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "3"}, {"SLURM_STEP_NUM_NODES", "1"}},
        Variables{{"RANK", "1"}, {"WORLD_SIZE", "3"}, {"LOCAL_WORLD_SIZE", "3"}},
        Variables{
            {"RANK", "1"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "2"}, {"TORCHELASTIC_RUN_ID", "none"}},
        Variables{{"MASTER_ADDR", "localhost"}}}) {
    a->inside([&] {
      const tuttiUniqueId id = new_id();
      const OtherUser job([&] {
        for (const auto& [name, value] : variables) setenv(name, value, 1);
        setenv("TUTTI_TIMEOUT", "5", 1);
        expect_error(init_as({1, 3, id}), tuttiRemoteError, "rank 1", "only its own user", "TUTTI_SECRET");
      });
    });
  }
}

TEST_F(OtherUsers, AndOtherHostsAreToldThatAJobOnOneHostRefusesTheirId) {
  a->plug(*b, "eth0", "10.0.0.1/24", "10.0.0.2/24");
  const Setting any_interface("TUTTI_SOCKET_IFNAME", nullptr);
  const tuttiUniqueId id = a->inside(new_id);
  b->inside([&] {
    const OneHostJob job;
    expect_error(init_as({1, 2, id}), tuttiInvalidUsage, "rank 1", "on another host", "TUTTI_SECRET");
  });
  a->inside([&] { expect_error(init_as({0, 2, id}), tuttiRemoteError, "rank 1 failed", "TUTTI_SECRET"); });
}

TEST_F(OtherUsers, AreHandedNoDescriptorThoughTheyKnowTheSecret) {
  a->inside([] {
    const Secret secret(random_token());
    const SocketAddress target = unix_target(secret);
    std::optional<FdServer> fd_server = FdServer::open(secret);
    if (!fd_server) FAIL();
    const Descriptor memory = anonymous_memory(1);
    int served = 0;
    {
      const std::jthread leader([&](const std::stop_token& stop) {
        for (Waits waits; !stop.stop_requested(); waits.sleep()) served = fd_server->step(memory, waits);
      });
      const OtherUser other([&] {
        const Descriptor caller = call(target);
        tell(caller, hello_for(secret));
        ServerHello reply{};
        EXPECT_LE(recv(caller.get(), &reply, sizeof reply, 0), 0) << "the hello was answered";
      });
    }
    EXPECT_EQ(served, 0);
  });
}

TEST_F(OtherUsers, AreNotAskedForADescriptorThoughTheyKnowTheSecret) {
  a->inside([] {
    const Secret secret(random_token());
    const SocketAddress target = unix_target(secret);
    const Descriptor listener = make_socket(AF_UNIX);
    ASSERT_EQ(bind(listener.get(), reinterpret_cast<const sockaddr*>(&target.storage), target.length), 0);
    const Descriptor shared(dup(listener.get()));  // a forked child closes the library's own
    {
      const OtherUser other([&] { EXPECT_EQ(listen(shared.get(), 1), 0); });
    }
    EXPECT_THAT([&] { receive_fd(secret, 1, [] { fail(tuttiInternalError, "it waits for an answer"); }); },
                testing::ThrowsMessage<Unreachable>(testing::HasSubstr("another user")));
  });
}

}  // namespace
}  // namespace tutti::test
