// The heap behind tuttiMemAlloc: its offsets, and what a fork does to it.
#include "transport/shm/heap.hpp"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <random>

#include "tests/faults/child.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {
namespace {

using faults::Child;
using faults::eventually;
using faults::Shared;

// Reads this process's heap as a peer would.
class HeapTest : public testing::Test {
 protected:
  HeapTest() {
    offset_to_lend(allocate(1).get(), 1, offer);
    peer.consider(offer);
  }

  std::optional<std::uint64_t> offset_of(const std::byte* start) { return offset_to_lend(start, 1, offer); }
  [[nodiscard]] std::size_t bytes_in_memory() const {
    struct stat file {};
    EXPECT_EQ(fstat(offer.fd, &file), 0);
    return file.st_blocks * 512;
  }

  HeapOffer offer{};
  PeerHeap peer;
};

TEST_F(HeapTest, ReusesAndJoinsFreedOffsetsAndNeverGivesOneOutTwice) {
  struct Live {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes = 0;
  };
  std::mt19937 random(1);
  std::vector<Live> all(16);
  for (int round = 0; round < 1000; ++round) {
    const std::size_t index = random() % all.size();
    const std::size_t bytes = 1 + random() % (4 * kViewAlignment);
    all[index] = {};
    all[index] = {allocate(bytes), bytes};
    ASSERT_LT(offset_of(all[index].memory.get()).value_or(-1), all.size() * 8 * kViewAlignment);
    std::fill_n(all[index].memory.get(), bytes, static_cast<std::byte>(index));
    for (const Live& each : all) {
      if (!each.memory) continue;
      for (const std::size_t at : {std::size_t{0}, each.bytes - 1})
        ASSERT_EQ(*peer.at(offset_of(each.memory.get() + at).value_or(-1)), std::byte(&each - all.data()));
    }
  }
  all.clear();
  EXPECT_EQ(bytes_in_memory(), 0U);
  EXPECT_EQ(offset_of(allocate(1 << 30).get()), 0U);
}

struct Inherited {
  const char* name;
  std::size_t bytes;
  bool pinned;
  bool copied;
};

class AForkedChild : public HeapTest, public testing::WithParamInterface<Inherited> {
 protected:
  AForkedChild() { mark(1); }

  void mark(int value) { memory.get()[0] = memory.get()[bytes - 1] = static_cast<std::byte>(value); }
  // The byte in the middle is one that nobody has touched.
  [[nodiscard]] bool has(int value) const {
    return memory.get()[0] == std::byte(value) && memory.get()[bytes - 1] == std::byte(value) &&
           memory.get()[bytes / 2] == std::byte{0};
  }

  const std::size_t bytes = GetParam().bytes;
  std::shared_ptr<std::byte> memory = allocate(bytes);
  const Pins pins = GetParam().pinned ? pin({memory.get() + 100, 1}) : Pins{};
};

INSTANTIATE_TEST_SUITE_P(, AForkedChild,
                         testing::Values(Inherited{"small", 1 << 20, false, true},
                                         Inherited{"large", kMostCopiedAtFork + 1, false, false},
                                         Inherited{"pinned", kMostCopiedAtFork + 1, true, true}),
                         [](const auto& each) { return each.param.name; });

TEST_P(AForkedChild, ReadsWritesAndFreesItsOwnCopy) {
  for (const int value : {1, 2}) {
    mark(value);
    Child child([&] {
      const bool inherited = has(value);
      mark(7);
      const bool passed_on = Child([&] { return has(7) ? 0 : 1; }).wait() == 0;
      memory = nullptr;
      memory = allocate(bytes);
      mark(8);
      return inherited && passed_on ? 0 : 1;
    });
    EXPECT_EQ(child.wait(), 0);
    EXPECT_TRUE(has(value));
  }
}

TEST_P(AForkedChild, SeesNothingThatItsParentLaterWritesFreesOrAllocates) {
  const Shared<std::atomic<bool>> done;
  Child child([&] { return eventually([&] { return done->load(); }) && has(1) ? 0 : 1; });
  for (const int value : {2, 3}) {
    mark(value);
    memory.get()[bytes / 2] = std::byte{9};
    memory = nullptr;
    memory = allocate(bytes);
  }
  mark(4);
  *done = true;
  EXPECT_EQ(child.wait(), 0);

  memory = nullptr;
  EXPECT_EQ(bytes_in_memory(), 0U);
  EXPECT_EQ(offset_of(allocate(bytes).get()), 0U);
}

TEST_P(AForkedChild, NeverMakesAPeerReadOldData) {
  const std::uint64_t on_loan = offset_of(memory.get()).value_or(-1);
  EXPECT_EQ(Child([] { return 0; }).wait(), 0);
  EXPECT_EQ(*peer.at(on_loan), std::byte{1});
  mark(2);
  // The data of an allocation that is not lent is copied through the FIFO.
  EXPECT_EQ(offset_of(memory.get()).has_value(), GetParam().copied);
  EXPECT_EQ(*peer.at(on_loan) == std::byte{2}, GetParam().copied);
}

TEST_P(AForkedChild, CostsAnotherThreadOfItsParentNoWrite) {
  std::atomic_ref counter(*reinterpret_cast<std::uint64_t*>(memory.get() + 64));
  std::uint64_t writes = 0;
  std::jthread writer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++writes) ++counter;
  });
  ASSERT_TRUE(eventually([&] { return counter > 0; }));
  EXPECT_EQ(Child([] { return 0; }).wait(), 0);
  writer = {};
  EXPECT_EQ(counter.load(), writes);
}

}  // namespace
}  // namespace tutti::shm
