// Two proxy connections with the test as their kernels, over a link that is narrower than a slot and often
// full.
#include "cuda/proxy/connection.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>

namespace tutti::cuda {
namespace {

constexpr std::size_t kLinkBytes = 1000;
constexpr Geometry kGeometry{2, 1, {{{2, 512, 4096}, {2, 128, 4096}, {4, 256, 4096}}}};

std::size_t slot_at(int fifo, int message) {
  return kGeometry.offset_of(fifo) + kGeometry.shape_of(fifo).slot_offset(message);
}

struct NarrowLink final : Link {
  [[nodiscard]] const char* name() const override { return "narrow"; }
  std::byte* reserve(std::size_t bytes) override {
    EXPECT_LE(bytes, kLinkBytes);
    room.resize(bytes);
    return other->arrived.size() < 2 ? room.data() : nullptr;
  }
  bool commit(const Call& call) override { return commit_from(call, room.data(), false); }
  bool commit_from(const Call& call, const std::byte* source, bool) override {
    other->arrived.emplace_back(call, std::vector(source, source + room.size()));
    return true;
  }
  bool flush() override { return true; }
  Message peek(const RecvTarget&) override {
    return arrived.empty() ? Message{} : Message{&arrived.front().first, arrived.front().second.data()};
  }
  void release() override { arrived.pop_front(); }
  void add_waits(Waits&, bool) override {}

  NarrowLink* other = nullptr;
  std::vector<std::byte> room;
  std::deque<std::pair<Call, std::vector<std::byte>>> arrived;
};

struct Side {
  std::vector<std::byte> inbox = std::vector<std::byte>(kGeometry.inbox_bytes());
  std::vector<std::byte> outbox = inbox;
  NarrowLink link;
  ProxyConnection connection{1, {inbox.data(), outbox.data(), true}, kGeometry, kLinkBytes};
};

class ProxyConnections : public testing::Test {
 protected:
  ProxyConnections() {
    here.link.other = &there.link;
    there.link.other = &here.link;
  }

  void post(int fifo, int message, std::size_t bytes) {
    std::byte* slot = &here.outbox[slot_at(fifo, message)];
    for (std::size_t i = 0; i < bytes; ++i)
      slot[kGeometry.shape_of(fifo).data_offset(false) + i] =
          static_cast<std::byte>((i + fifo + message) % 251 + 1);
    const Header header = tagged(header_of({.count = bytes, .kind = Kind::send}), message);
    std::ranges::copy(std::array<std::uint64_t, 3>{header.first, header.second, bytes},
                      reinterpret_cast<std::uint64_t*>(slot));
  }

  void settle() {
    while (here.connection.step(here.link) || there.connection.step(there.link)) {
    }
  }

  Side here;
  Side there;
};

TEST_F(ProxyConnections, MirrorCreditsAndMessagesOfEverySize) {
  constexpr std::array kSizes{0, 16, 960, 976, 1000, 1008, 2000, 4096, 16, 4096, 4080, 0};
  // Two messages for each FIFO of collectives, and four for the last.
  const auto fifo_of = [](int i) { return std::min(i / 2, 4); };
  for (int i = 0; i < std::ssize(kSizes); ++i) post(fifo_of(i), i - 2 * fifo_of(i), kSizes.at(i));
  here.outbox[kGeometry.offset_of(3)] = std::byte{7};
  settle();
  for (int i = 0; i < std::ssize(kSizes); ++i) {  // the length is for the connection alone
    const std::size_t slot = slot_at(fifo_of(i), i - 2 * fifo_of(i));
    std::fill_n(&here.outbox[slot + kLengthWord * sizeof(std::uint64_t)], sizeof(std::uint64_t), std::byte{});
  }
  EXPECT_TRUE(there.inbox == here.outbox);
}

TEST_F(ProxyConnections, OweAMessageUntilThePeerHasConfirmedIt) {
  post(0, 0, 4096);
  EXPECT_TRUE(here.connection.unsent());
  settle();
  EXPECT_FALSE(here.connection.unsent());
  EXPECT_TRUE(here.connection.unconfirmed());
  here.connection.ask_for_ack();
  settle();
  EXPECT_FALSE(here.connection.unconfirmed());
}

TEST_F(ProxyConnections, RefuseABatchThatIsCutShortOrGarbled) {
  post(0, 0, 16);
  here.connection.step(here.link);
  auto& [count_bits, batch] = there.link.arrived.front();
  --count_bits.count;
  EXPECT_THROW(there.connection.step(there.link), LinkLost);
  ++count_bits.count;
  std::ranges::fill(batch, std::byte{0xff});
  EXPECT_THROW(there.connection.step(there.link), LinkLost);
  EXPECT_EQ(std::ranges::count(there.inbox, std::byte{}), std::ssize(there.inbox));
}

}  // namespace
}  // namespace tutti::cuda
