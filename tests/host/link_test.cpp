// What every transport's links must do.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <span>
#include <thread>

#include "algorithms/step.hpp"
#include "src/bootstrap/secret.hpp"
#include "transport/shm/transport.hpp"

namespace tutti {
namespace {

// The parameter is the number of ranks, which sets the size of a FIFO.
class Link : public testing::TestWithParam<int> {
 protected:
  std::unique_ptr<Transport> transport_of(int rank) {
    return shm::make_transport(segment, 0, doorbells, rank, 2);
  }

  shm::Segment segment{anonymous_memory(shm::region_bytes(GetParam(), 2)),
                       Secret(random_token()).public_name()};
  std::vector<Doorbell> doorbells = std::vector<Doorbell>(GetParam());
  std::unique_ptr<Transport> here = transport_of(0);
  std::unique_ptr<Transport> there = transport_of(1);
  std::unique_ptr<Sender> sender = here->sender_to(1, 0);
  std::unique_ptr<Receiver> receiver = there->receiver_from(0, 0);
};

TEST_P(Link, ShowsAMessageFromItsCommitToItsRelease) {
  *sender->reserve(1) = std::byte{7};
  EXPECT_EQ(receiver->peek().call, nullptr);
  const Call call{.count = 1ULL << 40,
                  .number = 3,
                  .root = 1,
                  .kind = Kind::reduce,
                  .type = DataType::bfloat16,
                  .op = Operator::max};
  sender->commit(call);
  ASSERT_NE(receiver->peek().call, nullptr);
  EXPECT_EQ(*receiver->peek().call, call);
  EXPECT_EQ(*receiver->peek().data, std::byte{7});
  EXPECT_EQ(there->receiver_from(0, 1)->peek().call, nullptr) << "another channel";
  EXPECT_EQ(here->receiver_from(1, 0)->peek().call, nullptr) << "the other direction";
  receiver->release();
  EXPECT_EQ(receiver->peek().call, nullptr);
}

TEST_P(Link, HoldsTheSlotsThatSchedulesRelyOnWhateverCameBefore) {
  std::mt19937 random(1);
  for (std::uint64_t moved = 0; moved < (5ULL << 30);) {  // past where a 32-bit count of bytes wraps
    const std::size_t odd_one = random() % here->slot_bytes();
    for (int message = 0; message <= kMinFifoDepth; ++message) {
      const std::size_t bytes = message == 0 ? odd_one : here->slot_bytes();
      ASSERT_NE(sender->reserve(bytes), nullptr) << "after " << moved << " bytes";
      sender->commit({});
      moved += bytes;
    }
    while (receiver->peek().call) receiver->release();
  }
}

TEST_P(Link, RefusesRoomWhenFullAndGivesItAgainAfterARelease) {
  for (const std::size_t bytes : {std::size_t{0}, here->slot_bytes()}) {
    std::uint32_t sent = 0;
    while (sender->reserve(bytes)) {
      ASSERT_LT(sent, 100'000U);
      sender->commit({.number = ++sent});
    }
    for (std::uint32_t number = 1; number <= sent; ++number) {
      ASSERT_EQ(receiver->peek().call->number, number);
      receiver->release();
      EXPECT_NE(sender->reserve(bytes), nullptr);
    }
  }
}

TEST_P(Link, CarriesMessagesOfEverySizeIntactBetweenThreads) {
  constexpr std::uint32_t kMessages = 3000;
  const std::jthread writer([&] {
    std::mt19937 random(2);
    for (std::uint32_t number = 1; number <= kMessages; ++number) {
      const std::size_t bytes = random() % (here->slot_bytes() + 1) >> random() % 16;
      while (!sender->reserve(bytes)) std::this_thread::yield();
      std::fill_n(sender->reserve(bytes), bytes, static_cast<std::byte>(number));
      sender->commit({.count = bytes, .number = number});
    }
  });
  for (std::uint32_t number = 1; number <= kMessages; ++number) {
    while (!receiver->peek().call) std::this_thread::yield();
    const Message message = receiver->peek();
    EXPECT_EQ(message.call->number, number);
    EXPECT_EQ(std::count(message.data, message.data + message.call->count, static_cast<std::byte>(number)),
              message.call->count);
    receiver->release();
  }
}

TEST_P(Link, RingsTheOtherEndsDoorbell) {
  doorbells[0].arm();
  doorbells[1].arm();
  sender->reserve(0);
  sender->commit({});
  EXPECT_FALSE(doorbells[1].armed());
  EXPECT_TRUE(doorbells[0].armed());
  receiver->peek();
  receiver->release();
  EXPECT_FALSE(doorbells[0].armed());
}

INSTANTIATE_TEST_SUITE_P(SharedMemory, Link, testing::Values(2, TUTTI_MAX_RANKS));

}  // namespace
}  // namespace tutti
