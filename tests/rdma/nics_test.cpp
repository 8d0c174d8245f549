// Links over the model of libibverbs, whose NICs differ from Soft-RoCE as real ones do.
#include "tests/rdma/model/nics.hpp"

#include <gmock/gmock.h>

#include "bench/micro/link_pair.hpp"
#include "tests/faults/child.hpp"
#include "tests/host/support.hpp"
#include "transport/registration_cache.hpp"

namespace tutti::model {
namespace {

using testing::Each;
using testing::Field;

constexpr std::size_t kSlot = 64 << 10;

// The first end gets the first NIC, and the second the last.
LinkPair linked(const std::vector<Nic>& nics, const NetworkOptions& options = {}) {
  install(nics);
  std::array both{options, options};
  both[0].rdma_devices = {{nics.front().name, 1}};
  both[1].rdma_devices = {{nics.back().name, 1}};
  return {"rdma", kSlot, both};
}

void expect_to_cross(LinkPair& pair, std::size_t bytes) {
  for (const int from : {0, 1}) {
    Link& sender = *pair.ends.at(from);
    Link& receiver = *pair.ends.at(1 - from);
    const auto value = static_cast<std::byte>(bytes + from);
    std::byte* room = sender.reserve(bytes);
    ASSERT_NE(room, nullptr);
    std::fill_n(room, bytes, value);
    sender.commit({});
    const Message message = receiver.peek({});
    ASSERT_NE(message.call, nullptr);
    ASSERT_EQ(std::count(message.data, message.data + bytes, value), bytes);
    receiver.release();
  }
}

testing::Matcher<Connection> has_global_route(int global) {
  return Field(&Connection::route, Field(&ibv_ah_attr::is_global, global));
}

TEST(Infiniband, GoesByLidAtTheSmallerMtu) {
  LinkPair pair = linked({{.name = "a"}, {.name = "b", .mtu = IBV_MTU_2048}});
  expect_to_cross(pair, kSlot);
  EXPECT_THAT(log().connections, Each(AllOf(has_global_route(0), Field(&Connection::mtu, IBV_MTU_2048))));
  EXPECT_FALSE(log().pinned_before_fork_init);
}

TEST(Infiniband, HasGlobalRoutesBothWaysIfOnePortIsVirtual) {
  LinkPair pair = linked({{.name = "whole"}, {.name = "virtual", .port_flags = IBV_QPF_GRH_REQUIRED}});
  expect_to_cross(pair, 1);
  EXPECT_THAT(log().connections, Each(has_global_route(1)));
}

TEST(Roce, TakesTheTrafficClassServiceLevelAndPartition) {
  NetworkOptions options;
  options.rdma_traffic_class = 106;
  options.rdma_service_level = 3;
  options.rdma_partition = 2;
  const LinkPair pair = linked({{.name = "a", .link_layer = IBV_LINK_LAYER_ETHERNET}}, options);
  ASSERT_EQ(log().connections.size(), 2U);
  for (const Connection& each : log().connections) {
    EXPECT_EQ(each.route.grh.sgid_index, 3);
    EXPECT_EQ(each.route.grh.traffic_class, 106);
    EXPECT_EQ(each.route.sl, 3);
    EXPECT_EQ(each.partition, 2);
  }
}

TEST(Roce, OutlastsASlowLookupOfThePeer) {
  LinkPair pair = linked({{.name = "a", .link_layer = IBV_LINK_LAYER_ETHERNET, .lookups_that_time_out = 2}});
  expect_to_cross(pair, 1);
}

TEST(Nics, OfEfaAndIwarpCountAsNoRdma) {
  install({{.name = "efa", .transport = IBV_TRANSPORT_UNSPECIFIED},
           {.name = "iwarp", .transport = IBV_TRANSPORT_IWARP}});
  EXPECT_THAT([] { LinkPair("rdma", kSlot); },
              testing::Throws<Error>(testing::Property(&Error::code, tuttiInvalidUsage)));
}

TEST(Nics, ThatMakeNoQueuePairOrHaveNoSpeedArePassedOver) {
  for (const Nic& poor : {Nic{.name = "poor", .makes_queue_pairs = false}, Nic{.name = "poor", .speed = 0}}) {
    install({poor, {.name = "good"}});
    LinkPair pair("rdma", kSlot);
    expect_to_cross(pair, 1);
    EXPECT_THAT(log().connections, Each(Field(&Connection::nic, "good")));
  }
}

TEST(Nics, ThatAllRefuseGiveTheReasonOnce) {
  install({{.name = "a", .makes_queue_pairs = false}, {.name = "b", .makes_queue_pairs = false}});
  EXPECT_THAT([] { LinkPair("rdma", kSlot); },
              testing::ThrowsMessage<Error>(testing::MatchesRegex(
                  ".*: cannot make a queue pair: Operation not supported.( From [^F]*: the same.){3} .*")));
}

TEST(Sends, GoInlineUpToWhatTheNicAllows) {
  for (const auto& [allowed, used] : {std::pair{828U, 256U}, {101U, 64U}, {0U, 0U}}) {
    LinkPair pair = linked({{.name = "a", .most_inline = allowed}});
    for (std::size_t bytes = 0; bytes < 300; ++bytes) expect_to_cross(pair, bytes);
    for (const Send& send : log().sends)
      ASSERT_EQ(send.is_inline, send.bytes > 0 && send.bytes <= used) << send.bytes << " of " << allowed;
  }
}

TEST(Sends, InBurstsAskForFewCompletionsAndNeverOverrunAQueue) {
  LinkPair pair = linked({{.name = "a"}});
  Link& sender = *pair.ends[0];
  std::uint32_t sent = 0;
  for (std::uint32_t received = 0; received < 2000;) {
    while (sender.reserve(8)) sender.commit({.number = sent++});
    ASSERT_GT(sent, received);
    for (; received < sent; pair.ends[1]->release()) {
      const Message message = pair.ends[1]->peek({});
      ASSERT_NE(message.call, nullptr);
      ASSERT_EQ(message.call->number, received++);
    }
  }
  EXPECT_LT(std::ranges::count(log().sends, true, &Send::signalled), sent / 8);
}

TEST(Sends, ThatAskedForNoCompletionCanBeFlushed) {
  LinkPair pair = linked({{.name = "a"}});
  Link& sender = *pair.ends[0];
  for (int message = 0; message < 2; ++message) {
    sender.reserve(8);
    sender.commit({});
  }
  ASSERT_FALSE(log().sends.back().signalled);
  EXPECT_TRUE(sender.flush());
}

TEST(RegisteredBuffers, AreReadInPlaceAcrossTwoNics) {
  LinkPair pair = linked({{.name = "a"}, {.name = "b"}});
  std::vector<std::byte> source(kSlot, std::byte{7});
  std::vector<std::byte> place(kSlot);
  pair.networks[0]->register_buffer({source});
  pair.networks[1]->register_buffer({place});
  const Call call{.count = kSlot};
  pair.ends[0]->reserve(kSlot);
  pair.ends[0]->commit_from(call, source.data(), true);
  Message message;
  for (int look = 0; look < 5 && !message.call; ++look)
    message = pair.ends[1]->peek({&call, place.data(), kSlot});
  EXPECT_EQ(message.data, place.data());
  EXPECT_EQ(place, source);
  EXPECT_TRUE(pair.ends[0]->flush());
}

TEST(RegisteredBuffers, EndWithTheirNetworkAndNotWithAForkedChildsFree) {
  const std::shared_ptr<std::byte> memory = shm::allocate(kSlot);
  add_allocation(memory, kSlot);
  {
    const LinkPair pair = linked({{.name = "a"}});
    pair.networks[0]->register_buffer({{memory.get(), kSlot}});
    faults::Child child([&] { return free_allocation(memory.get()) ? regions_at(memory.get()) : 0; });
    EXPECT_EQ(child.wait(), 1);
  }
  EXPECT_EQ(regions_at(memory.get()), 0);
  EXPECT_TRUE(free_allocation(memory.get()));
  EXPECT_FALSE(free_allocation(memory.get()));
}

TEST(RegisteredBuffers, EndWithTheirMemoryOnEveryCommunicatorAndLeaveHarmlessHandles) {
  install({{.name = "a"}});
  const test::Setting only("TUTTI_TRANSPORT", "rdma");
  std::array<tuttiComm_t, 2> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
  const auto allocated = [] {
    void* memory = nullptr;
    EXPECT_OK(tuttiMemAlloc(&memory, kSlot));
    return static_cast<char*>(memory);
  };
  const auto registered = [](tuttiComm_t comm, char* start, std::size_t bytes) {
    void* handle = nullptr;
    EXPECT_OK(tuttiCommRegister(comm, start, bytes, &handle));
    return handle;
  };
  const std::array memory{allocated(), allocated(), allocated()};
  for (char* each : {memory[0], memory[2]}) registered(comms[0], each, kSlot);
  const std::array stale{registered(comms[0], memory[1], kSlot), registered(comms[1], memory[1] + 100, 1)};
  ASSERT_EQ(regions_at(memory[1] + 100), 2);

  EXPECT_OK(tuttiMemFree(memory[1]));
  EXPECT_EQ(regions_at(memory[1] + 100), 0);
  char* const again = allocated();
  for (tuttiComm_t comm : comms) registered(comm, again, kSlot);
  test::expect_error(tuttiCommDeregister(comms[0], stale[1]), tuttiInvalidArgument, "on this communicator");
  for (const int rank : {0, 1}) EXPECT_OK(tuttiCommDeregister(comms.at(rank), stale.at(rank)));
  EXPECT_EQ(regions_at(again), 2);
  EXPECT_EQ(regions_at(memory[0]) + regions_at(memory[2]), 2);

  for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
  for (char* each : {memory[0], again, memory[2]}) EXPECT_OK(tuttiMemFree(each));
}

}  // namespace
}  // namespace tutti::model
