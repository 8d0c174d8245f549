// Messages that the receiver reads from the sender's own buffer, through the kernel.
#include <gtest/gtest.h>

#include <future>
#include <vector>

#include "tests/refused_system_call.hpp"
#include "transport/shm/links.hpp"

namespace tutti {
namespace {

class SingleCopy : public testing::Test {
 protected:
  static constexpr std::size_t kBytes = 100'000;
  static constexpr Call kExchange{.count = kBytes, .kind = Kind::all_gather};

  // Returns true if the sender is done with its buffer.
  bool send(const Call& call, int value, bool stable = true) {
    const std::vector<std::byte>& source = sources.emplace_back(kBytes, static_cast<std::byte>(value));
    EXPECT_NE(sender->reserve(kBytes), nullptr);
    return sender->commit_from(call, source.data(), stable);
  }
  void expect_message(int value) {
    const Message message = receiver->peek({});
    ASSERT_NE(message.call, nullptr);
    EXPECT_EQ(std::count(message.data, message.data + kBytes, static_cast<std::byte>(value)), kBytes);
    receiver->release();
  }

  shm::Segment segment{anonymous_memory(0)};
  std::array<Doorbell, 2> doorbells;
  shm::Region::Plan plan{&segment, 0, doorbells, 2, 1, shm::kLargestSlot, CopyMethod::single};
  std::unique_ptr<Link> sender = shm::Region(plan, 0).open(1, 0);
  std::unique_ptr<Link> receiver = shm::Region(plan, 1).open(0, 0);
  std::vector<std::vector<std::byte>> sources;
};

TEST_F(SingleCopy, GoesStraightToItsTargetAndHoldsTheSenderUntilThen) {
  EXPECT_FALSE(send(kExchange, 1));
  std::vector<std::byte> target(kBytes);
  const Message message = receiver->peek({&kExchange, target.data(), kBytes});
  EXPECT_TRUE(message.zero_copy && message.data == target.data() && target == sources[0]);
  EXPECT_FALSE(sender->flush());
  receiver->release();
  EXPECT_TRUE(sender->flush());
}

TEST_F(SingleCopy, IsNotTakenByACallThatCouldEndWithoutItsReceiverOrWhoseBufferChanges) {
  for (const Kind kind : {Kind::send, Kind::broadcast, Kind::gather})
    EXPECT_TRUE(send({.count = kBytes, .kind = kind}, 1));
  EXPECT_TRUE(send(kExchange, 1, false));
  EXPECT_FALSE(send({.count = 100 * kBytes, .kind = Kind::send}, 1));
}

TEST_F(SingleCopy, ThatTheKernelRefusesIsCopiedByTheSenderFromThenOn) {
  for (const int value : {1, 2, 3}) send(kExchange, value);
  expect_message(1);
  std::async(std::launch::async, [&] {
    test::refuse_system_call(SYS_process_vm_readv);
    EXPECT_EQ(receiver->peek({}).call, nullptr);
    EXPECT_FALSE(sender->flush());
    for (const int value : {2, 3}) expect_message(value);
    EXPECT_TRUE(send(kExchange, 4));
    expect_message(4);
  }).get();
}

TEST(SingleCopyOffer, ReadsNothingFromAProcessThatLacksItsToken) {
  std::uint64_t token = 7;
  const shm::SingleCopyOffer true_offer{{}, getpid(), &token, 7};
  const shm::SingleCopyOffer stale_offer{{}, getpid(), &token, 8};
  EXPECT_TRUE(true_offer.read({}, 0));
  EXPECT_FALSE(stale_offer.read({}, 0));
}

}  // namespace
}  // namespace tutti
