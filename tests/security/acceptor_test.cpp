// An acceptor on a Unix socket, stepped by hand. A rank gets in with no sleep, so it has waited for no timer.
#include <gmock/gmock.h>
#include <malloc.h>

#include "tests/conformance/arena.hpp"
#include "tests/security/crowd.hpp"

namespace tutti::test {
namespace {

// Leaves this process `left` more descriptors.
class Shortage {
 public:
  explicit Shortage(int left) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit few{1000, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &few);
    while (Descriptor one{dup(STDERR_FILENO)}) taken_.push_back(std::move(one));
    taken_.resize(taken_.size() - left);
  }
  Shortage(const Shortage&) = delete;
  ~Shortage() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
  std::vector<Descriptor> taken_;
};

class Acceptors : public testing::Test {
 protected:
  static constexpr int kEnoughSteps = Crowd::kEach * Crowd::kManners + 10;

  Acceptors() { open(SOMAXCONN); }

  void open(int backlog) {
    Descriptor listener = make_socket(AF_UNIX);
    const sockaddr any_name{AF_UNIX, {}};
    checked(bind(listener.get(), &any_name, sizeof any_name.sa_family), "bind");
    checked(listen(listener.get(), backlog), "listen");
    target = address_of(listener.get());
    acceptor.emplace(std::move(listener), secret);
  }

  void serve(int steps = kEnoughSteps) {
    for (int step = 0; step < steps; ++step) {
      Waits waits;
      for (const AcceptedConnection& accepted : acceptor->step(waits)) {
        admitted.push_back(accepted.header.as<int>());
        accepted.answer(true);
      }
    }
  }

  bool gets_in(Connector& dial) {
    for (int step = 0; step < kEnoughSteps; ++step, serve(1)) {
      if (Waits waits; dial.step(waits)) return true;
    }
    return false;
  }

  // A rank's second message, once the acceptor has answered its first.
  ClientProof proof_for(const Descriptor& socket, const ClientHello& hello, int rank) {
    ServerHello reply{};
    EXPECT_EQ(recv(socket.get(), &reply, sizeof reply, MSG_DONTWAIT), sizeof reply);
    return {secret.prove(Proof::client, {hello.token, reply.token}), ConnectionHeader::of(rank)};
  }

  const Secret secret{random_token()};
  SocketAddress target;
  std::optional<Acceptor> acceptor;
  Crowd crowd;
  std::vector<int> admitted;
};

TEST_F(Acceptors, LetARankInBehindHundredsOfStrangers) {
  crowd.gather_at(target);
  Connector dial({target}, secret, ConnectionHeader::of(7));
  EXPECT_TRUE(gets_in(dial));
  EXPECT_THAT(admitted, testing::ElementsAre(7));
}

TEST_F(Acceptors, SpendFewDescriptorsAndLittleMemoryOnStrangers) {
  crowd.gather_at(target);
  const std::size_t before = mallinfo2().uordblks;
  serve();
  EXPECT_LE(mallinfo2().uordblks, before + (32 << 10));
  EXPECT_LE(crowd.still_connected(), Acceptor::kMostUnknown);
}

TEST_F(Acceptors, HangUpOnASilentCallerInTheEnd) {
  const Descriptor stranger = call(target);
  for (int round = 0; round < 300 && is_open(stranger); ++round, poll(nullptr, 0, 100)) serve(1);
  EXPECT_FALSE(is_open(stranger));
}

TEST_F(Acceptors, KeepThePlaceOfARankWhoseHelloWasValid) {
  const Descriptor rank = call(target);
  const ClientHello hello = hello_for(secret);
  for (const unsigned char byte : std::bit_cast<std::array<unsigned char, sizeof hello>>(hello)) {
    tell(rank, byte);
    serve(1);
  }
  crowd.gather_at(target);
  serve();
  tell(rank, proof_for(rank, hello, 3));
  serve(1);
  EXPECT_THAT(admitted, testing::ElementsAre(3));
}

TEST_F(Acceptors, GiveAnOverheardCallOnePlaceAndNoEntry) {
  const Descriptor rank = call(target);
  const ClientHello hello = hello_for(secret);
  tell(rank, hello);
  serve(1);
  const ClientProof proved = proof_for(rank, hello, 3);
  tell(rank, proved);
  serve(1);

  std::vector<Descriptor> parrots(300);
  for (Descriptor& parrot : parrots) tell(parrot = call(target), hello);
  serve();
  EXPECT_EQ(std::ranges::count_if(parrots, is_open), 1);
  tell(parrots.front(), proved);
  serve(1);
  EXPECT_FALSE(is_open(parrots.front()));
  EXPECT_THAT(admitted, testing::ElementsAre(3));
}

TEST_F(Acceptors, DoNotTakeTheirOwnProofForACallers) {
  const Descriptor parrot = call(target);
  tell(parrot, hello_for(secret));
  serve(1);
  ServerHello reply{};
  ASSERT_EQ(recv(parrot.get(), &reply, sizeof reply, MSG_DONTWAIT), sizeof reply);
  tell(parrot, ClientProof{reply.proof, {}});
  serve(1);
  EXPECT_FALSE(is_open(parrot));
  EXPECT_THAT(admitted, testing::IsEmpty());
}

TEST_F(Acceptors, TellAnotherJobsRankThatItHasTheWrongAddress) {
  Connector dial({target}, Secret(random_token()));
  try {
    gets_in(dial);
    ADD_FAILURE() << "it was not turned away";
  } catch (const Unreachable& unreachable) {
    EXPECT_THAT(unreachable.tried, testing::HasSubstr("does not know the id's secret"));
    EXPECT_EQ(as_error(unreachable).code(), tuttiRemoteError);
  }
}

TEST_F(Acceptors, AreWaitedForWhileStrangersFillTheirQueue) {
  open(0);
  const Descriptor stranger = call(target);
  Connector dial({target}, secret);
  for (int step = 0; step < 100; ++step) {
    Waits waits;
    ASSERT_FALSE(dial.step(waits));
  }
  EXPECT_TRUE(gets_in(dial));
}

// UnauthenticatedPeers and a rank have called before descriptors run short.
class AcceptorsShortOfDescriptors : public Acceptors {
 protected:
  void SetUp() override {
    if (conformance::kSanitized) GTEST_SKIP() << "the sanitizers need descriptors of their own";
    crowd.gather_at(target);
  }
  void call_as_rank() {
    Waits waits;
    dial.step(waits);
  }

  Connector dial{{target}, secret};
};

TEST_F(AcceptorsShortOfDescriptors, TakeThemBackFromStrangers) {
  call_as_rank();
  const Shortage shortage(1);
  EXPECT_TRUE(gets_in(dial));
}

TEST_F(AcceptorsShortOfDescriptors, DoNotFailOverAStranger) {
  const Shortage shortage(0);
  EXPECT_NO_THROW(serve());
  EXPECT_LE(crowd.still_connected(), 1);
}

TEST_F(AcceptorsShortOfDescriptors, SayWhyARankCannotGetIn) {
  call_as_rank();
  const Shortage shortage(0);
  EXPECT_THAT([&] { gets_in(dial); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("Too many open files")));
}

}  // namespace
}  // namespace tutti::test
