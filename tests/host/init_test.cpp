// Only the job's ranks get in, and only if they agree.
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <future>
#include <thread>

#include "src/bootstrap/handout.hpp"
#include "src/bootstrap/unique_id.hpp"
#include "src/communicator/settings.hpp"
#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

tuttiResult_t try_init(const Seat& seat) {
  tuttiComm_t comm = nullptr;
  const tuttiResult_t result = tuttiCommInitRank(&comm, seat.ranks, seat.id, seat.rank);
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
  for (const auto& [variable, value] : {std::pair{"TUTTI_ALGO", "ring"},
                                        {"TUTTI_REPRODUCIBLE", "1"},
                                        {"TUTTI_TRANSPORT", "shm"},
                                        {"TUTTI_HOSTID", "b"}}) {
    on_processes(2, [variable = variable, value = value](const Seat& seat) {
      const Setting setting(variable, seat.rank == 1 ? value : nullptr);
      expect_error(try_init(seat), tuttiInvalidUsage, "rank 0", "rank 1", variable);
    });
  }
}

TEST(Init, NamesTheAbsentPastTheTimeout) {
  const Setting timeout("TUTTI_TIMEOUT", "0.2");
  expect_error(try_init({1, 3, make_unique_id()}), tuttiRemoteError, "rank 1 is waiting for rank 0, rank 2,");
}

// A socket under the name that the secret gives, for a test that plays a stranger to its own ranks.
struct Stranger {
  explicit Stranger(const Secret& secret)
      : length(offsetof(sockaddr_un, sun_path) + 1 + secret.public_name().size()) {
    secret.public_name().copy(&address.sun_path[1], sizeof address.sun_path - 1);
  }
  void call() {
    while (connect(socket.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) poll(nullptr, 0, 1);
  }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length;
  Descriptor socket{::socket(AF_UNIX, SOCK_SEQPACKET, 0)};
};

TEST(Strangers, GetNothingAndHoldNobodyUp) {
  const tuttiUniqueId id = make_unique_id();
  std::future<tuttiComm_t> first = std::async(std::launch::async, [&] { return joined({0, 2, id}); });

  std::vector<Stranger> silent;
  for (int i = 0; i < 200; ++i) silent.emplace_back(secret_of(id)).call();

  std::array<Token, 2> answer{};
  Stranger garbled(secret_of(id));
  garbled.call();
  ASSERT_EQ(send(garbled.socket.get(), "GET /", 5, 0), 5);
  EXPECT_EQ(recv(garbled.socket.get(), &answer, sizeof answer, 0), 0);

  Stranger parrot(secret_of(id));
  parrot.call();
  ASSERT_EQ(send(parrot.socket.get(), random_token().data(), sizeof(Token), 0), sizeof(Token));
  ASSERT_EQ(recv(parrot.socket.get(), &answer, sizeof answer, 0), sizeof answer);
  ASSERT_EQ(send(parrot.socket.get(), answer[1].data(), sizeof(Token), 0), sizeof(Token));
  EXPECT_EQ(recv(parrot.socket.get(), &answer, sizeof answer, 0), 0)
      << "the listener's own proof is no caller's";

  tuttiComm_t second = joined({1, 2, id});
  EXPECT_OK(tuttiCommDestroy(first.get()));
  EXPECT_OK(tuttiCommDestroy(second));
}

TEST(Strangers, AreNotBelievedWhenTheyListen) {
  const tuttiUniqueId id = make_unique_id();
  Stranger impostor(secret_of(id));
  ASSERT_EQ(bind(impostor.socket.get(), reinterpret_cast<sockaddr*>(&impostor.address), impostor.length), 0);
  ASSERT_EQ(listen(impostor.socket.get(), 1), 0);
  const std::jthread rank([&] {
    expect_error(try_init({0, 2, id}), tuttiSystemError, "does not know the id's secret");
  });
  const Descriptor caller(accept(impostor.socket.get(), nullptr, nullptr));
  Challenge challenge{.listener = random_token()};
  ASSERT_EQ(recv(caller.get(), &challenge.caller, sizeof(Token), 0), sizeof(Token));
  std::array<Token, 2> answer = {challenge.listener, Secret(random_token()).prove(Side::listener, challenge)};
  ASSERT_EQ(send(caller.get(), &answer, sizeof answer, 0), sizeof answer);
  EXPECT_EQ(recv(caller.get(), &answer, sizeof answer, 0), 0) << "the rank proves nothing to it";
}

TEST(Settings, ReadAsPeopleTypeThem) {
  const Setting timeout("TUTTI_TIMEOUT", " \"1.5s\"\r");
  const Setting transport("TUTTI_TRANSPORT", "SHM, tcp,");
  const Setting reproducible("TUTTI_REPRODUCIBLE", "True");
  const Setting algorithm("TUTTI_ALGO", "");
  const Settings settings = settings_from_environment();
  EXPECT_EQ(settings.timeout, Seconds(1.5));
  EXPECT_TRUE(settings.terms.allows_shm);
  EXPECT_FALSE(settings.terms.allows_cuda_ipc);
  EXPECT_TRUE(settings.reproducible);
}

TEST(Settings, ABadValueFailsInitByName) {
  for (const auto& [variable, value] : {std::pair{"TUTTI_ALGO", "spiral"},
                                        {"TUTTI_TIMEOUT", "soon"},
                                        {"TUTTI_TIMEOUT", "-1"},
                                        {"TUTTI_TIMEOUT", "5m"},
                                        {"TUTTI_TRANSPORT", "pigeon"},
                                        {"TUTTI_REPRODUCIBLE", "2"},
                                        {"TUTTI_DEBUG", "loud"}}) {
    const Setting setting(variable, value);
    expect_error(try_init({0, 1, make_unique_id()}), tuttiInvalidArgument, variable, value);
  }
}

TEST(Settings, HostBuffersNeedAHostTransport) {
  const Setting transport("TUTTI_TRANSPORT", "cuda_ipc");
  tuttiComm_t comm = joined({0, 1, make_unique_id()});
  expect_error(barrier(comm), tuttiInvalidUsage, "TUTTI_TRANSPORT");
  EXPECT_OK(tuttiCommDestroy(comm));
}

TEST(Settings, DebugSaysWhatEachRankUses) {
  const Setting debug("TUTTI_DEBUG", "1");
  testing::internal::CaptureStderr();
  EXPECT_OK(tuttiCommDestroy(joined({0, 1, make_unique_id()})));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("host memory by shm"));
}

}  // namespace
}  // namespace tutti::test
