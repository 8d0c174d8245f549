// Ranks get in only if they agree, and settings are checked.
#include <fstream>
#include <future>

#include "src/bootstrap/root.hpp"
#include "src/bootstrap/unique_id.hpp"
#include "src/health/status_table.hpp"
#include "src/settings/settings.hpp"
#include "tests/host/support.hpp"
#include "transport/socket/control_connection.hpp"
#include "transport/socket/fd_server.hpp"

namespace tutti::test {
namespace {

tuttiResult_t try_init(const Seat& seat) {
  tuttiComm_t comm = nullptr;
  const tuttiResult_t result = init_on_host(host_of(seat.rank), &comm, seat);
  EXPECT_EQ(comm == nullptr, result != tuttiSuccess);
  return result;
}

TEST(Init, FailsEveryRankIfTheyDifferOnTheRankCount) {
  on_threads(2, [](const Seat& seat) {
    expect_error(try_init({seat.rank, 2 + seat.rank, seat.id}), tuttiInvalidUsage, "rank 0", "rank 1",
                 "same nranks");
  });
}

TEST(Init, FailsEveryRankIfOneIsClaimedTwice) {
  on_threads(2, [](const Seat& seat) {
    expect_error(try_init({1, 2, seat.id}), tuttiInvalidUsage, "rank 1", "claimed again");
  });
}

TEST(Init, FailsEveryRankIfASettingDiffers) {
  for (const auto& [variable, value] :
       {std::pair{"TUTTI_ALGO", "ring"}, {"TUTTI_REPRODUCIBLE", "1"}, {"TUTTI_TRANSPORT", "shm,tcp"}}) {
    on_processes(2, [variable = variable, value = value](const Seat& seat) {
      const Setting setting(variable, seat.rank == 1 ? value : nullptr);
      expect_error(try_init(seat), tuttiInvalidUsage, "rank 0", "has the defaults", "rank 1",
                   fmt::format("{}={}", variable, value));
    });
  }
}

TEST(Init, FailsEveryRankIfTheirProfilesDiffer) {
  on_processes(2, [](const Seat& seat) {
    const Descriptor file = anonymous_memory(0);
    const std::string path = fmt::format("/proc/self/fd/{}", file.get());
    std::ofstream(path) << text_of({std::nullopt, LinkCost{.hop_ns = 1000.0 + seat.rank}});
    const Setting setting("TUTTI_PROFILE", path.c_str());
    expect_error(try_init(seat), tuttiInvalidUsage, "TUTTI_PROFILE", "same settings");
  });
}

TEST(Init, GivesBothValuesOfASetting) {
  on_processes(2, [](const Seat& seat) {
    const Setting setting("TUTTI_ALGO", seat.rank == 1 ? "tree" : "ring");
    expect_error(try_init(seat), tuttiInvalidUsage, "has TUTTI_ALGO=ring, rank 1", "has TUTTI_ALGO=tree.");
  });
}

// Every version starts its segment, and its message to the root, with its number. These two play a rank 0 of
// another.
constexpr int kOtherVersion = 990'000;

void expect_version_refused(const tuttiUniqueId& id) {
  tuttiComm_t comm = nullptr;
  expect_error(init_on_host("a", &comm, {1, 2, id}), tuttiInvalidUsage,
               fmt::format("rank 0 has Tutti version {}, rank 1 has {}", kOtherVersion, TUTTI_VERSION_CODE));
}

TEST(Versions, ThatDifferOnOneHostFailBothRanks) {
  const tuttiUniqueId id = new_id();
  const shm::Segment segment = StatusTable::create(2, 0, 1, "");
  const StatusTable table(segment, 0);
  ASSERT_EQ(pwrite(segment.descriptor().get(), &kOtherVersion, sizeof(int), 0), ssize_t{sizeof(int)});
  std::optional<FdServer> fd_server = FdServer::open(handle_of(id).secret.derive("host a"));
  if (!fd_server) FAIL();
  {
    const std::jthread newcomer(expect_version_refused, id);
    for (Waits waits; fd_server->step(segment.descriptor(), waits) == 0;) waits.sleep();
  }
  EXPECT_THAT(table.failure().value_or(Error(tuttiSuccess, "")).what(), testing::HasSubstr("same version"));
}

// Connects to the id's root as a host of its own.
ControlConnection connect_to_root(const tuttiUniqueId& id) {
  const BootstrapHandle handle = handle_of(id);
  Connector dial(targets_of(handle.root.value_or(Endpoint{})), root_secret(handle.secret));
  for (Waits waits;; waits.sleep()) {
    if (std::optional<ConnectResult> answer = dial.step(waits))
      return ControlConnection(std::move(answer->socket));
  }
}

TEST(Versions, ThatDifferBetweenHostsFailBothRanks) {
  const tuttiUniqueId id = new_id();
  ControlConnection root = connect_to_root(id);
  root.send(ControlMessage::of(ControlMessage::Type::join, std::array{kOtherVersion, 0}));
  expect_version_refused(id);
  std::optional<ControlMessage> message;
  while (!(message = root.receive({})) || message->type != ControlMessage::Type::failure)
    ASSERT_EQ(root.ended(), "");
  EXPECT_THAT(message->as_error().what(), testing::HasSubstr("same version"));
}

TEST(PeerInfo, ThatIsCutShortOrNamesNoRankIsRefused) {
  const auto arrival = [](int rank, int leader) {
    const std::string head = ControlMessage::of({}, std::array{TUTTI_VERSION_CODE, rank, 2, 0}).body;
    return head + ControlMessage::of({}, PeerInfo{.leader = leader}).body;
  };
  for (const std::string& body :
       {arrival(0, 0).substr(0, 100), arrival(2, 0), arrival(-1, 0), arrival(0, 2)}) {
    const tuttiUniqueId id = new_id();
    ControlConnection root = connect_to_root(id);
    root.send({ControlMessage::Type::join, body});
    expect_error(try_init({1, 2, id}), tuttiInvalidUsage, "init: rank 1 got malformed peer information",
                 "same build");
  }
}

// Otherwise the control threads of two network namespaces could each wait for the other's lock.
TEST(Init, TellsTheRootsFailureWhileItsLoopIsLocked) {
  const Secret secret = handle_of(new_id()).secret;
  const EventLoop::Lock held = EventLoop::get().lock();
  EXPECT_FALSE(std::async(std::launch::async, root_failure, secret).get());
  ASSERT_TRUE(fail_root(secret, Error(tuttiRemoteError, "no descriptors")));
  const std::optional<Error> failure = std::async(std::launch::async, root_failure, secret).get();
  ASSERT_TRUE(failure);
  EXPECT_STREQ(failure->what(), "no descriptors");
  stop_root(secret);
}

TEST(Versions, ThatDifferFromTheIdsAreRefused) {
  tuttiUniqueId id = new_id();
  stop_root(handle_of(id).secret);
  id.internal[std::string_view(id.internal, sizeof id).find("tut2") + 3] = '1';
  expect_error(try_init({1, 2, id}), tuttiInvalidUsage,
               "rank 1 has another version of Tutti than made the id");
}

TEST(Init, NamesTheAbsentPastTheTimeout) {
  const Setting timeout("TUTTI_TIMEOUT", "0.2");
  expect_error(try_init({1, 3, new_id()}), tuttiRemoteError, "rank 1 is waiting for rank 0, rank 2,");
}

// The first bytes of the standard's own example of SHA-256.
TEST(Digests, AreTheSameInEveryBuild) { EXPECT_EQ(digest_of("abc"), 0xeacf018fbf1678baU); }

TEST(Settings, ReadAsPeopleTypeThem) {
  const Setting timeout("TUTTI_TIMEOUT", " \"1.5s\"\r");
  const Setting transport("TUTTI_TRANSPORT", "SHM, tcp,");
  const Setting reproducible("TUTTI_REPRODUCIBLE", "True");
  const Setting algorithm("TUTTI_ALGO", "");
  const Settings settings = settings_from_environment();
  EXPECT_EQ(settings.timeout, Seconds(1.5));
  EXPECT_TRUE(settings.shared.allows_shm);
  EXPECT_FALSE(settings.shared.allows_cuda_ipc);
  EXPECT_TRUE(settings.reproducible);
}

TEST(Settings, ABadValueFailsInitByName) {
  for (const auto& [variable, value] : {std::pair{"TUTTI_ALGO", "spiral"},
                                        {"TUTTI_TIMEOUT", "soon"},
                                        {"TUTTI_TIMEOUT", "-1"},
                                        {"TUTTI_TIMEOUT", "5 weeks"},
                                        {"TUTTI_TRANSPORT", "pigeon"},
                                        {"TUTTI_REPRODUCIBLE", "2"},
                                        {"TUTTI_DEBUG", "loud"},
                                        {"TUTTI_PORT_RANGE", "9000-80"},
                                        {"TUTTI_PORT_RANGE", "70000"},
                                        {"TUTTI_SOCKETS", "0"},
                                        {"TUTTI_SOCKET_IFNAME", "=nothing0"}}) {
    const tuttiUniqueId id = new_id();
    const Setting setting(variable, value);
    expect_error(try_init({0, 1, id}), tuttiInvalidArgument, variable, value);
  }
}

TEST(Settings, HostBuffersNeedAHostTransport) {
  const Setting transport("TUTTI_TRANSPORT", "cuda_ipc");
  tuttiComm_t comm = joined({0, 1, new_id()});
  expect_error(barrier(comm), tuttiInvalidUsage, "TUTTI_TRANSPORT");
  EXPECT_OK(tuttiCommDestroy(comm));
}

TEST(Settings, DebugSaysWhatEachRankUsesAndHowLongEachPhaseTook) {
  const Setting debug("TUTTI_DEBUG", "1");
  testing::internal::CaptureStderr();
  EXPECT_OK(tuttiCommDestroy(joined({0, 1, new_id()})));
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      testing::ContainsRegex("host memory by shm.* took [0-9.]+ s for the topology, [0-9.]+ s to meet "
                             "the other ranks, and [0-9.]+ s for links"));
}

}  // namespace
}  // namespace tutti::test
