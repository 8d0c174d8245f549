// What an RDMA link does beyond the tests that all links share.
#include <thread>

#include "bench/micro/link_pair.hpp"
#include "tests/rdma/guest.hpp"

namespace tutti::test {
namespace {

using VerbsLink = InGuest;
constexpr std::size_t kSlot = 128 << 10;

std::array<NetworkOptions, 2> across_the_cable() {
  std::array<NetworkOptions, 2> options;
  options[0].rdma_devices = {{"rxe0", 1}};
  options[1].rdma_devices = {{"rxe1", 1}};
  return options;
}

Message await(Link& link, const RecvTarget& target = {}) {
  for (Waits waits;; waits.sleep()) {
    if (const Message message = link.peek(target); message.call) return message;
    link.add_waits(waits, true);
  }
}

void await_flush(Link& link) {
  for (Waits waits; !link.flush(); waits.sleep()) link.add_waits(waits, false);
}

void expect_a_message_to_cross(LinkPair& pair) {
  *pair.ends[0]->reserve(1) = std::byte{5};
  pair.ends[0]->commit({});
  EXPECT_EQ(*await(*pair.ends[1]).data, std::byte{5});
}

TEST_F(VerbsLink, ReadsFromARegisteredSourceIntoARegisteredTarget) {
  for (const bool target_registered : {true, false}) {
    LinkPair pair("rdma", kSlot, across_the_cable());
    std::vector<std::byte> source(kSlot + 3);
    std::vector<std::byte> place(kSlot);
    pair.networks[0]->register_buffer({source});
    pair.networks[1]->register_buffer({std::span(place).subspan(target_registered ? 0 : 1)});
    const Call call{.count = kSlot};
    pair.ends[0]->reserve(kSlot);
    pair.ends[0]->commit_from(call, source.data() + 3, true);
    EXPECT_FALSE(pair.ends[0]->flush());
    std::ranges::fill(source, std::byte{7});  // a copy made at the commit would lack this
    const Message message = await(*pair.ends[1], {&call, place.data(), kSlot});
    EXPECT_EQ(message.data == place.data(), target_registered);
    EXPECT_EQ(std::count(message.data, message.data + kSlot, std::byte{7}), kSlot);
    await_flush(*pair.ends[0]);
  }
}

TEST_F(VerbsLink, CopiesARegisteredSourceThatIsNotStable) {
  LinkPair pair("rdma", kSlot);
  std::vector<std::byte> source(kSlot, std::byte{1});
  pair.networks[0]->register_buffer({source});
  pair.ends[0]->reserve(kSlot);
  pair.ends[0]->commit_from({}, source.data(), false);
  std::ranges::fill(source, std::byte{2});
  await_flush(*pair.ends[0]);
  const Message message = await(*pair.ends[1]);
  EXPECT_EQ(std::count(message.data, message.data + kSlot, std::byte{1}), kSlot);
}

TEST_F(VerbsLink, FlushesABurstAndReturnsCreditsWithNoHelpFromTheReceiver) {
  LinkPair pair("rdma", kSlot, across_the_cable());
  Link& sender = *pair.ends[0];
  for (int round = 0; round < 10; ++round) {
    std::uint32_t sent = 0;
    for (Waits waits; !sender.reserve(8); waits.sleep()) sender.add_waits(waits, false);
    while (sender.reserve(8)) sender.commit({.number = sent++});
    await_flush(sender);
    for (std::uint32_t number = 0; number < sent; ++number) {
      ASSERT_EQ(await(*pair.ends[1]).call->number, number);
      pair.ends[1]->release();
    }
  }
}

TEST_F(VerbsLink, WorksOverIpv6) {
  std::array<NetworkOptions, 2> options;
  options[0].rdma_gid = 0;
  LinkPair pair("rdma", kSlot, options);
  expect_a_message_to_cross(pair);
}

TEST_F(VerbsLink, SendsAgainWhatAnOutageHasLost) {
  std::array<NetworkOptions, 2> options = across_the_cable();
  for (NetworkOptions& each : options) each.timeout = std::chrono::seconds(10);
  LinkPair pair("rdma", kSlot, options);
  {
    const Blackout blackout;
    *pair.ends[0]->reserve(1) = std::byte{5};
    pair.ends[0]->commit({});
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    ASSERT_FALSE(pair.ends[0]->flush());
  }
  await_flush(*pair.ends[0]);
  EXPECT_EQ(*await(*pair.ends[1]).data, std::byte{5});
}

// The ACK timeout is then minutes long, and the test of a new link cannot wait for it.
TEST_F(VerbsLink, IsSetUpThroughAShortOutageWhateverTheTimeout) {
  std::array<NetworkOptions, 2> options = across_the_cable();
  for (NetworkOptions& each : options) {
    each.timeout = std::chrono::minutes(10);
    each.rdma_gid = 1;
  }
  const LinkPair earlier("rdma", kSlot, options);  // leaves the peer's Ethernet address known
  std::optional<Blackout> blackout(std::in_place);
  const std::jthread repair([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    blackout.reset();
  });
  LinkPair pair("rdma", kSlot, options);
  expect_a_message_to_cross(pair);
}

TEST_F(VerbsLink, TakesAnotherDeviceIfTheNearestCarriesNothing) {
  const Blackout blackout;
  std::array<NetworkOptions, 2> options = across_the_cable();
  options[0].rdma_devices.clear();
  options[0].nearest_devices = {"rxe0", "rxe1"};
  LinkPair pair("rdma", kSlot, options);
  expect_a_message_to_cross(pair);
}

}  // namespace
}  // namespace tutti::test
