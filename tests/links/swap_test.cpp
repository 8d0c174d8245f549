// Messages in the buffers that a link's two ends pass back and forth.
#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <vector>

#include "transport/shm/links.hpp"
#include "transport/shm/swap_buffers.hpp"

namespace tutti {
namespace {

// Only end 0 is told to swap.
class Swap : public testing::Test {
 protected:
  static constexpr std::size_t kBytes = 50'000;
  static constexpr Call kExchange{.count = kBytes, .kind = Kind::all_gather};

  std::unique_ptr<Link> open(int end, CopyMethod method) {
    return shm::Region({&segment, 0, doorbells, 2, 1, shm::kLargestSlot, method}, end).open(1 - end, 0);
  }
  // Returns false if the FIFO is full.
  bool send(int end, int value) {
    if (!ends.at(end)->reserve(kBytes)) return false;
    const std::vector source(kBytes, static_cast<std::byte>(value));
    EXPECT_TRUE(ends.at(end)->commit_from(kExchange, source.data(), true));
    return true;
  }
  // Returns where the oldest message lies, and leaves it there.
  const std::byte* expect_message(int end, int value) {
    const Message message = ends.at(end)->peek({});
    EXPECT_TRUE(message.call &&
                std::count(message.data, message.data + kBytes, static_cast<std::byte>(value)) == kBytes);
    return message.data;
  }

  shm::Segment segment{anonymous_memory(0)};
  std::array<Doorbell, 2> doorbells;
  std::array<std::unique_ptr<Link>, 2> ends{open(0, CopyMethod::swap), open(1, CopyMethod::vector)};
};

TEST_F(Swap, PutsAReplyWhereTheMessageWasRead) {
  for (int value = 0; value < 40; value += 2) {
    send(0, value);
    const std::byte* read = expect_message(1, value);
    ends[1]->release();
    send(1, value + 1);
    EXPECT_EQ(read[kBytes - 1], static_cast<std::byte>(value + 1));
    expect_message(0, value + 1);
    ends[0]->release();
  }
}

TEST_F(Swap, LeavesAMessageAloneUntilItIsReleased) {
  send(0, 1);
  expect_message(1, 1);
  send(1, 2);
  expect_message(1, 1);
  expect_message(0, 2);
}

TEST_F(Swap, KeepsEveryMessageWholeHoweverFarEitherEndRunsAhead) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  std::array<std::deque<int>, 2> sent_to;
  std::size_t most_unread = 0;
  for (int turn = 0; turn < 2000; ++turn) {
    const int end = static_cast<int>(random() % 2);
    if (random() % 2 == 0) {
      if (send(end, turn)) sent_to.at(1 - end).push_back(turn);
    } else if (!sent_to.at(end).empty()) {
      expect_message(end, sent_to.at(end).front());
      sent_to.at(end).pop_front();
      ends.at(end)->release();
    }
    most_unread = std::max(most_unread, sent_to[0].size());
  }
  EXPECT_GT(most_unread, 2 * shm::SwapBuffers::kEach);
}

}  // namespace
}  // namespace tutti
