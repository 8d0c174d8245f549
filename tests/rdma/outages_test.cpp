// RDMA links through network outages, on the model of libibverbs.
#include <gmock/gmock.h>

#include <thread>

#include "bench/micro/link_pair.hpp"
#include "tests/host/support.hpp"
#include "tests/rdma/model/nics.hpp"

namespace tutti::model {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

class GivenSocket final : public SetupSocket {
 public:
  GivenSocket(Descriptor end, int side) {
    socket = std::move(end);
    peer = 1 - side;
    slot_bytes = 16 << 10;
  }
  Descriptor another() override { fail(tuttiInternalError, "RDMA needs only one socket."); }

 private:
  void await(short event) override {
    Waits waits;
    waits.add(socket, event);
    waits.sleep();
  }
};

// Passes bytes between two sockets. When an outage starts, it holds them for `length` and then ends the
// outage.
void relay(const std::stop_token& stop, const Descriptor& one, const Descriptor& other,
           std::chrono::milliseconds length) {
  for (Waits waits; !stop.stop_requested(); waits.sleep()) {
    if (has_outage()) {
      std::this_thread::sleep_for(length);
      set_outage(false);
    }
    for (const auto& [from, to] : {std::pair{one.get(), other.get()}, {other.get(), one.get()}}) {
      std::array<char, 1024> bytes{};
      const ssize_t count = read(from, bytes.data(), bytes.size());
      if (count > 0) {
        EXPECT_EQ(::send(to, bytes.data(), count, MSG_NOSIGNAL), count);
      }
      waits.add(from, POLLIN);
    }
  }
}

class Outage : public testing::Test {
 protected:
  Outage() { install({{.name = "a", .link_layer = IBV_LINK_LAYER_ETHERNET}}); }

  void connect(std::array<Descriptor, 2> sockets = LinkPair::over_loopback()) {
    socket_numbers = {sockets[0].get(), sockets[1].get()};
    const auto connect_one = [&](int side) {
      GivenSocket setup(std::move(sockets.at(side)), side);
      networks.at(side) = all_networks().front().open(options);
      ends.at(side) = networks.at(side)->connect(setup);
    };
    std::future<void> other = std::async(std::launch::async, connect_one, 1);
    connect_one(0);
    other.get();
  }
  void disconnect() {
    ends = {};
    networks = {};
  }
  void send() {
    *ends[0]->reserve(1) = std::byte{5};
    ends[0]->commit({});
  }
  bool has_arrived() {
    const Message message = ends[1]->peek({});
    return message.call && *message.data == std::byte{5} && ends[0]->flush();
  }

  NetworkOptions options;
  std::array<int, 2> socket_numbers{};
  std::array<std::unique_ptr<Network>, 2> networks;
  std::array<std::unique_ptr<Link>, 2> ends;
};

constexpr int kQueuePairsInAPass = 6;  // three tries at each end
constexpr std::array kTimeouts{1.0, 1.6, 1.7, 6.4, 30.0, 51.0, 52.0, 600.0};

TEST_F(Outage, ShorterThanTheTimeoutIsSurvivedWhateverTheNicsTimer) {
  for (const int factor : {1, 2, 4}) {
    for (const double timeout : kTimeouts) {
      SCOPED_TRACE(fmt::format("{} s, factor {}", timeout, factor));
      install({{.name = "a", .timer_factor = factor}});
      options.timeout = std::chrono::duration<double>(timeout);
      connect();
      set_outage(true);
      send();
      elapse(timeout * 0.999);
      EXPECT_FALSE(ends[0]->flush());
      set_outage(false);
      elapse(factor * timeout / 3);
      EXPECT_TRUE(has_arrived());
      disconnect();
    }
  }
}

TEST_F(Outage, ThatLastsLosesTheLinkWithinTwiceTheTimeout) {
  for (const double timeout : kTimeouts) {
    set_outage(false);
    options.timeout = std::chrono::duration<double>(timeout);
    connect();
    set_outage(true);
    send();
    elapse(2 * timeout);
    EXPECT_FALSE(ends[0]->flush());  // takes in the failed completion
    EXPECT_THAT([&] { ends[0]->flush(); }, ThrowsMessage<LinkLost>(HasSubstr("retry counter exceeded")))
        << timeout;
    disconnect();
  }
}

// The socket stalls for longer than a silent fabric is tried, and the ACK timeout never ends.
TEST_F(Outage, ThatAlsoStallsTheSetupSocketIsSurvivedByANewLink) {
  start_outage_at_next_send();
  std::array<Descriptor, 2> left = LinkPair::over_loopback();
  std::array<Descriptor, 2> right = LinkPair::over_loopback();
  const std::jthread network(relay, std::cref(left[1]), std::cref(right[1]), 3200ms);
  connect({std::move(left[0]), std::move(right[0])});
  send();
  EXPECT_TRUE(has_arrived());
}

TEST_F(Outage, OfTheFabricAloneEndsSetupAfterOnePassIfThereIsAFallback) {
  options.timeout = 10min;
  start_outage_at_next_send();
  EXPECT_THAT([&] { connect(); }, ThrowsMessage<Error>(HasSubstr("rank 1 cannot be reached")));
  EXPECT_EQ(queue_pairs_made(), kQueuePairsInAPass);
}

TEST_F(Outage, OfTheFabricAloneIsWaitedOutIfRdmaIsForced) {
  const test::Setting only("TUTTI_TRANSPORT", "rdma");
  set_outage(true);
  const std::jthread repair([](const std::stop_token& stop) {
    while (queue_pairs_made() <= kQueuePairsInAPass && !stop.stop_requested())
      std::this_thread::sleep_for(10ms);
    set_outage(false);
  });
  test::on_threads(2, [](const test::Seat& seat) {
    tuttiComm_t comm = test::joined(seat);
    int value = seat.rank == 0 ? 7 : 0;
    EXPECT_OK((seat.rank == 0 ? tuttiSend(&value, 1, tuttiInt, 1, comm, nullptr)
                              : tuttiRecv(&value, 1, tuttiInt, 0, comm, nullptr)));
    EXPECT_EQ(value, 7);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST_F(Outage, ThatResetsTheLinksSocketIsNotPutDownToThePeer) {
  connect();
  send();
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  ASSERT_EQ(::connect(socket_numbers[0], &nowhere, sizeof nowhere), 0);  // sends a reset
  ASSERT_TRUE(has_arrived());
  ends[1]->release();
  const auto receive = [&] {
    for (Waits waits; !ends[1]->peek({}).call; waits.sleep()) ends[1]->add_waits(waits, true);
  };
  EXPECT_THAT(receive, ThrowsMessage<LinkLost>(HasSubstr("lost its TCP connection: Connection reset")));
}

}  // namespace
}  // namespace tutti::model
