// What the links of every transport must do.
#include <gmock/gmock.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <latch>
#include <optional>
#include <random>
#include <span>
#include <thread>

#include "algorithms/step.hpp"
#include "bench/micro/link_pair.hpp"
#include "transport/tcp/link.hpp"

namespace tutti {
namespace {

struct Variant {
  std::string name;
  std::string transport;
  std::size_t slot_bytes = 128 << 10;
  NetworkOptions options{};
};

class EveryLink : public testing::TestWithParam<Variant> {
 protected:
  void SetUp() override {
    try {
      pair.emplace(GetParam().transport, slot, std::array{GetParam().options, GetParam().options});
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), tuttiInvalidUsage) << error.what();
      ASSERT_STRNE(std::getenv("TUTTI_TRANSPORT"), GetParam().transport.c_str()) << error.what();
      GTEST_SKIP() << error.what();
    }
  }

  Link& here() { return *pair->ends[0]; }
  Link& there() { return *pair->ends[1]; }

  Message arrival(const RecvTarget& target = {}) {
    for (;; std::this_thread::yield()) {
      here().flush();
      if (const Message message = there().peek(target); message.call) return message;
    }
  }
  void flush_both() {
    while (!here().flush()) there().peek({});
  }

  const std::size_t slot = GetParam().slot_bytes;
  std::optional<LinkPair> pair;
};

std::vector<std::byte> pattern(std::size_t bytes, std::uint32_t seed) {
  std::vector<std::byte> data(bytes);
  for (std::size_t i = 0; i < bytes; ++i) data[i] = static_cast<std::byte>(i + i / 251 + seed);
  return data;
}

bool holds(const Message& message, std::span<const std::byte> expected) {
  return std::ranges::equal(std::span(message.data, expected.size()), expected);
}

TEST_P(EveryLink, ShowsAMessageFromItsCommitToItsRelease) {
  EXPECT_EQ(here().name(), GetParam().transport);
  *here().reserve(1) = std::byte{7};
  EXPECT_EQ(there().peek({}).call, nullptr);
  const Call call{.count = 1ULL << 40,
                  .number = 3,
                  .root = 1,
                  .kind = Kind::reduce,
                  .type = DataType::bfloat16,
                  .op = Operator::max};
  here().commit(call);
  EXPECT_EQ(*arrival().call, call);
  EXPECT_EQ(*there().peek({}).data, std::byte{7});
  EXPECT_EQ(here().peek({}).call, nullptr) << "the other direction";
  there().release();
  EXPECT_EQ(there().peek({}).call, nullptr);
}

TEST_P(EveryLink, HoldsTheSlotsThatSchedulesRelyOnWhateverCameBefore) {
  std::mt19937 random(1);
  // In shared memory, past where its 32-bit count of bytes wraps.
  const std::uint64_t enough = GetParam().transport == "shm" ? 5ULL << 30 : 8 << 20;
  for (std::uint64_t moved = 0; moved < enough;) {
    for (int message = 0; message < kMinFifoDepth; ++message) {
      const std::size_t bytes = random() % 4 == 0 ? random() % slot : slot;
      while (!here().reserve(bytes)) std::this_thread::yield();  // credits may still be on their way
      here().commit({});
      moved += bytes;
    }
    for (int message = 0; message < kMinFifoDepth; ++message) {
      arrival();
      there().release();
    }
  }
}

TEST_P(EveryLink, RefusesRoomWhenFullAndLosesNothing) {
  std::uint32_t sent = 0;
  for (std::vector<std::byte> source; here().reserve(slot);) {
    ASSERT_LT(sent, 100'000U);
    source = pattern(slot, ++sent);
    here().commit_from({.number = sent}, source.data(), false);
    std::ranges::fill(source, std::byte{0});
  }
  EXPECT_GE(sent, kMinFifoDepth);
  for (std::uint32_t number = 1; number <= sent; ++number) {
    const Message message = arrival();
    ASSERT_EQ(message.call->number, number);
    ASSERT_TRUE(holds(message, pattern(slot, number)));
    there().release();
  }
  while (!here().reserve(slot)) std::this_thread::yield();
}

TEST_P(EveryLink, LandsOnlyTheExpectedMessage) {
  const Call expected{.count = 1, .number = 1};
  const std::vector<std::byte> source = pattern(slot, 1);
  for (const auto& [call, bytes] :
       {std::pair{Call{.count = 2, .number = 1}, slot}, {expected, slot - 8}, {expected, slot}}) {
    while (!here().reserve(bytes)) std::this_thread::yield();
    here().commit_from(call, source.data(), true);
    std::vector<std::byte> place(slot);
    const Message message = arrival({&expected, place.data(), slot});
    EXPECT_TRUE(holds(message, std::span(source).first(bytes)));
    if (call != expected || bytes != slot) {
      EXPECT_EQ(std::ranges::count(place, std::byte{0}), slot);
    } else if (GetParam().transport == "tcp") {
      EXPECT_EQ(message.data, place.data());
    }
    there().release();
    flush_both();
  }
}

TEST_P(EveryLink, CarriesEverySizeIntactBothWaysAtOnce) {
  constexpr std::uint32_t kMessages = 1000;
  const auto converse = [&](Link& link) {
    std::mt19937 random(2);
    std::size_t bytes = 0;
    for (std::uint32_t sent = 0, received = 0; !link.flush() || sent < kMessages || received < kMessages;) {
      if (std::byte* room = sent < kMessages ? link.reserve(bytes) : nullptr) {
        std::ranges::copy(pattern(bytes, ++sent), room);
        link.commit({.count = bytes, .number = sent});
        bytes = random() % (slot + 1);
        bytes >>= random() % 16;
      } else if (const Message message = received < kMessages ? link.peek({}) : Message{}; message.call) {
        EXPECT_EQ(message.call->number, ++received);
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(message.data) % 8, 0U);
        EXPECT_TRUE(holds(message, pattern(message.call->count, received))) << "message " << received;
        link.release();
      } else {
        std::this_thread::yield();
      }
    }
  };
  const std::jthread other([&] { converse(there()); });
  converse(here());
}

TEST_P(EveryLink, WakesAReceiverThatSleeps) {
  Waits waits;
  pair->doorbells[1].arm();
  ASSERT_EQ(there().peek({}).call, nullptr);
  there().add_waits(waits, true);
  here().reserve(0);
  here().commit({});
  for (here().flush(); pair->doorbells[1].armed() && !waits.sleep(); there().add_waits(waits, true))
    here().flush();
  EXPECT_NE(arrival().call, nullptr);
}

TEST(Doorbell, EndsASleepOnDescriptorsOnceForEachArming) {
  const WakeSocket socket;
  const auto is_readable = [&] {
    pollfd wanted{socket.descriptor().get(), POLLIN, 0};
    return poll(&wanted, 1, 0) == 1;
  };
  Doorbell doorbell;
  for (int round = 0; round < 2; ++round) {
    doorbell.arm(socket);
    EXPECT_FALSE(is_readable());
    doorbell.ring();
    EXPECT_TRUE(is_readable());
    socket.drain();
    doorbell.ring();
    EXPECT_FALSE(is_readable());
  }
}

TEST_P(EveryLink, DeliversWhatWasFlushedAfterItsSenderHasGone) {
  *here().reserve(1) = std::byte{9};
  here().commit({});
  flush_both();
  pair->ends[0].reset();
  while (!there().peek({}).call) std::this_thread::yield();
  EXPECT_EQ(*there().peek({}).data, std::byte{9});
  there().release();
  if (GetParam().transport == "shm") return;  // the status table tells of a departure
  EXPECT_THROW(for (;; std::this_thread::yield()) ASSERT_EQ(there().peek({}).call, nullptr), LinkLost);
}

// Rank 0's links to the other ranks of a host, and theirs to it.
class SharedPool : public testing::Test {
 protected:
  static constexpr int kRanks = 6;
  static constexpr std::size_t kSlot = 16 << 10;

  SharedPool() {
    const shm::Region::Plan plan{&segment, 0, doorbells, kRanks, 1, kSlot};
    shm::Region sender(plan, 0);
    for (int peer = 1; peer < kRanks; ++peer) {
      to[peer] = sender.open(peer, 0);
      at[peer] = shm::Region(plan, peer).open(0, 0);
    }
  }

  void send(std::initializer_list<int> peers, std::size_t bytes, std::uint32_t seed) {
    const std::vector<std::byte> source = pattern(bytes, seed);
    Multicast copy;
    for (const int peer : peers) {
      ASSERT_NE(to[peer]->reserve(bytes), nullptr);
      EXPECT_TRUE(to[peer]->commit_multicast({.count = bytes, .number = seed}, source.data(), false, copy));
    }
  }

  // Returns where the payload lay.
  const std::byte* receive(int peer, std::uint32_t seed) {
    const Message message = at[peer]->peek({});
    EXPECT_TRUE(message.call && message.call->number == seed &&
                holds(message, pattern(message.call->count, seed)))
        << "rank " << peer << ", message " << seed;
    at[peer]->release();
    return message.data;
  }

  shm::Segment segment{anonymous_memory(0)};
  std::array<Doorbell, kRanks> doorbells;
  std::array<std::unique_ptr<Link>, kRanks> to;
  std::array<std::unique_ptr<Link>, kRanks> at;
};

TEST_F(SharedPool, HoldsOneCopyUntilItsLastReaderHasIt) {
  send({1, 2}, kSlot, 1);
  const std::byte* first = receive(1, 1);
  for (std::uint32_t seed = 2; seed < 100; ++seed) {
    send({1, 3}, kSlot - seed, seed);
    EXPECT_EQ(receive(1, seed), receive(3, seed));
  }
  EXPECT_EQ(receive(2, 1), first);
  send({4}, kSlot, 100);
  EXPECT_EQ(receive(4, 100), first) << "a free slot is used again at once";
}

TEST_F(SharedPool, FilledBySlowReadersHoldsNobodyElseUp) {
  constexpr std::uint32_t kEach = 8;
  for (std::uint32_t seed = 0; seed < kEach; ++seed) {
    for (const int peer : {1, 2, 3}) send({peer}, kSlot, 10 * seed + peer);
  }
  for (std::uint32_t seed = 0; seed < 100; ++seed) {
    send({4, 5}, 1000 + 150 * seed, seed);
    EXPECT_NE(receive(4, seed), receive(5, seed)) << "each has a copy in its own FIFO";
  }
  for (std::uint32_t seed = 0; seed < kEach; ++seed) {
    for (const int peer : {1, 2, 3}) receive(peer, 10 * seed + peer);
  }
}

// Each rank opens a link to all, and sends its own number. Returns the segment's length.
off_t length_after_all_to_all(int local_ranks, int ranks, bool at_once) {
  const shm::Segment segment(anonymous_memory(0));
  std::vector<Doorbell> doorbells(ranks);
  const int first = ranks - local_ranks;
  std::vector<std::vector<std::unique_ptr<Link>>> links(local_ranks);
  std::latch start(at_once ? local_ranks : 0);
  std::vector<std::jthread> threads;
  for (int own = 0; own < local_ranks; ++own) {
    threads.emplace_back([&, own] {
      if (at_once) start.arrive_and_wait();
      shm::Region region({&segment, 0, doorbells, local_ranks, 4, 16 << 10}, first + own);
      for (int peer = 0; peer < local_ranks; ++peer) {
        Link& link = *links[own].emplace_back(region.open(first + peer, 3));
        link.reserve(0);
        link.commit({.count = static_cast<std::uint64_t>(own), .root = peer});
        std::this_thread::yield();
      }
    });
    if (!at_once) threads.clear();
  }
  threads.clear();
  for (int own = 0; own < local_ranks; ++own) {
    for (int peer = 0; peer < local_ranks; ++peer) {
      const Call* call = links[own][peer]->peek({}).call;
      EXPECT_TRUE(call && std::cmp_equal(call->count, peer) && call->root == own) << own << " from " << peer;
    }
  }
  return lseek(segment.descriptor().get(), 0, SEEK_END);
}

TEST(SharedSegment, GrowsByTheLinksInUseWhoeverOpensThemFirstAndHoweverLargeTheJob) {
  const off_t length = length_after_all_to_all(12, 12, false);
  EXPECT_LT(length, 12 * 12 * (320 << 10));
  for (int round = 0; round < 20; ++round)
    EXPECT_EQ(length_after_all_to_all(12, TUTTI_MAX_RANKS, true), length);
}

#if TUTTI_TCP
TEST(TcpLink, CountsOnlyMessagesAsUndelivered) {
  auto [near, far] = LinkPair::over_loopback();
  std::vector<Descriptor> sockets;
  sockets.push_back(std::move(near));
  const int socket = sockets.front().get();
  const std::unique_ptr<Link> link = tcp::make_link(std::move(sockets), 1, 1024);
  // These bytes stand for the last of the link's set-up, and the cork keeps them from being acknowledged.
  const int on = 1;
  ASSERT_EQ(setsockopt(socket, IPPROTO_TCP, TCP_CORK, &on, sizeof on), 0);
  ASSERT_EQ(send(socket, &on, sizeof on, MSG_NOSIGNAL), sizeof on);
  EXPECT_TRUE(link->delivered());
  far = Descriptor();
  link->reserve(8);
  EXPECT_THROW(
      {
        link->commit({});
        link->stop_sending();
        for (;; std::this_thread::yield()) ASSERT_FALSE(link->delivered());
      },
      LinkLost);
}
#endif

std::vector<Variant> variants() {
  std::vector<Variant> all = {{"shm", "shm"},
                              {"shm_with_small_slots", "shm", shm::slot_bytes(TUTTI_MAX_RANKS)},
                              {"shm_beside_a_network", "shm", shm::slot_bytes(2, true)},
                              {"tcp_over_three_sockets", "tcp"}};
  all.back().options.sockets = 3;
  for (const NetworkRow& row : all_networks()) all.push_back({row.name, row.name});
  return all;
}

INSTANTIATE_TEST_SUITE_P(Transports, EveryLink, testing::ValuesIn(variants()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace tutti
