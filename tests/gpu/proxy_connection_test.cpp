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
constexpr Geometry kGeometry{.stripes = 2, .slot_bytes = 4096};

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
  Message peek(const Landing&) override {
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
    std::byte* slot = &here.outbox[fifo * kGeometry.fifo_bytes() + kGeometry.slot_offset(message)];
    for (std::size_t i = 0; i < bytes; ++i)
      slot[kGeometry.data_offset(false) + i] = static_cast<std::byte>((i + fifo + message) % 251 + 1);
    const Header header = header_for({.count = bytes, .kind = Kind::send}, message);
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
  for (int i = 0; i < std::ssize(kSizes); ++i) post(i / kFifoDepth, i % kFifoDepth, kSizes.at(i));
  here.outbox[3 * kGeometry.fifo_bytes()] = std::byte{7};
  settle();
  for (int i = 0; i < std::ssize(kSizes); ++i) {  // the length is for the connection alone
    const std::size_t slot = i / kFifoDepth * kGeometry.fifo_bytes() + kGeometry.slot_offset(i % kFifoDepth);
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
  auto& [stamp, batch] = there.link.arrived.front();
  --stamp.count;
  EXPECT_THROW(there.connection.step(there.link), LinkLost);
  ++stamp.count;
  std::ranges::fill(batch, std::byte{0xff});
  EXPECT_THROW(there.connection.step(there.link), LinkLost);
  EXPECT_EQ(std::ranges::count(there.inbox, std::byte{}), std::ssize(there.inbox));
}

}  // namespace
}  // namespace tutti::cuda
