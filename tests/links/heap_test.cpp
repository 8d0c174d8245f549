// The heap behind tuttiMemAlloc: its offsets, and what a fork does to it.
#include "transport/shm/heap.hpp"

#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <fstream>
#include <random>

#include "tests/faults/child.hpp"
#include "transport/shm/segment.hpp"
#include "tutti/detail/os/directory.hpp"

namespace tutti::shm {
namespace {

using faults::Child;
using faults::eventually;
using faults::Shared;

// Reads this process's heap as a peer would.
class HeapTest : public testing::Test {
 protected:
  HeapTest() {
    zero_copy_offset(allocate(1).get(), 1, offer);
    peer.consider(offer);
  }

  std::optional<std::uint64_t> offset_of(const std::byte* start) { return zero_copy_offset(start, 1, offer); }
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

// A view of this process's heap, as the receiving end of one more link would have.
PeerHeap another_view() {
  HeapOffer offer{};
  zero_copy_offset(allocate(1).get(), 1, offer);
  PeerHeap view;
  view.consider(offer);
  EXPECT_EQ(offer.state, HeapOffer::State::accepted);
  return view;
}

bool is_mapped(const std::byte* page) {
  unsigned char resident = 0;
  return mincore(const_cast<std::byte*>(page), 1, &resident) == 0;
}

TEST_F(HeapTest, IsOpenedAndMappedOnceForAllLinksAndReleasedWithTheLast) {
  const auto descriptors = [] { return names_in("/proc/self/fd").size(); };
  const std::size_t with_one = descriptors();
  const std::byte* window = peer.at(0);
  std::vector<PeerHeap> views(20);
  for (PeerHeap& view : views) {
    view = another_view();
    EXPECT_EQ(view.at(0), window);
  }
  EXPECT_EQ(descriptors(), with_one);
  peer = {};
  views.resize(1);
  EXPECT_TRUE(is_mapped(window));
  EXPECT_EQ(descriptors(), with_one);
  views.clear();
  EXPECT_FALSE(is_mapped(window));
  EXPECT_EQ(descriptors(), with_one - 1);
}

TEST_F(HeapTest, KeepsAWindowForItsReaderWhileOtherThreadsDropIt) {
  const std::shared_ptr<std::byte> memory = allocate(1);
  *memory = std::byte{7};
  const std::uint64_t offset = offset_of(memory.get()).value_or(-1);
  const auto read_and_roam = [&] {
    PeerHeap view = another_view();
    // This is more windows than a view keeps.
    for (std::uint64_t window = 1; window < 200; ++window) {
      EXPECT_EQ(*view.at(offset), std::byte{7});
      view.at(window << 28);
    }
  };
  const std::byte* held = peer.at(offset);
  std::array threads{std::jthread(read_and_roam), std::jthread(read_and_roam)};
  threads = {};
  EXPECT_EQ(*held, std::byte{7});
}

class AForkedChild : public HeapTest {
 protected:
  AForkedChild() { mark(1); }

  void mark(int value) { memory.get()[0] = memory.get()[bytes - 1] = static_cast<std::byte>(value); }
  // The byte in the middle is one that nobody has touched.
  [[nodiscard]] bool has(int value) const {
    return memory.get()[0] == std::byte(value) && memory.get()[bytes - 1] == std::byte(value) &&
           memory.get()[bytes / 2] == std::byte{0};
  }

  const std::size_t bytes = (128 << 20) + 1;
  std::shared_ptr<std::byte> memory = allocate(bytes);
};

TEST_F(AForkedChild, ReadsWritesAndFreesItsOwnCopy) {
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

TEST_F(AForkedChild, SeesNothingThatItsParentLaterWritesFreesOrAllocates) {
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

TEST_F(AForkedChild, LeavesItsParentOnThePagesThatPeersRead) {
  const std::uint64_t offset = offset_of(memory.get()).value_or(-1);
  EXPECT_EQ(Child([] { return 0; }).wait(), 0);
  mark(2);
  EXPECT_EQ(offset_of(memory.get()), offset);
  EXPECT_EQ(*peer.at(offset), std::byte{2});
}

// A pipe holds a page as a device does.
TEST_F(AForkedChild, LeavesItsParentOnThePagesThatTheProgramHasPinned) {
  std::array<int, 2> ends{};
  checked(pipe(ends.data()), "make a pipe");
  const Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  const iovec first{memory.get(), 1};
  ASSERT_EQ(vmsplice(writing.get(), &first, 1, 0), 1);
  EXPECT_EQ(Child([] { return 0; }).wait(), 0);
  mark(2);
  std::byte pinned{};
  ASSERT_EQ(read(reading.get(), &pinned, 1), 1);
  EXPECT_EQ(pinned, std::byte{2});
}

TEST_F(AForkedChild, GetsEveryAllocationAroundThoseThatWereFreedOrNeverTouched) {
  std::vector<std::shared_ptr<std::byte>> all(12);
  for (auto& each : all) each = allocate(kViewAlignment);
  const auto value_of = [](std::size_t index) {
    return static_cast<std::byte>(index % 4 == 3 ? 0 : index + 1);
  };
  for (std::size_t i = 0; i < all.size(); ++i)
    if (value_of(i) != std::byte{0}) std::fill_n(all[i].get(), kViewAlignment, value_of(i));
  all[1] = all[8] = nullptr;
  Child child([&] {
    for (std::size_t i = 0; i < all.size(); ++i)
      if (all[i] && std::count(all[i].get(), all[i].get() + kViewAlignment, value_of(i)) != kViewAlignment)
        return 1;
    return 0;
  });
  EXPECT_EQ(child.wait(), 0);
}

// Huge pages may make the child's two touched pages larger.
TEST_F(AForkedChild, TakesNoMemoryForUntouchedPagesEvenIfItsParentLocksNewMappings) {
  const std::size_t before = bytes_in_memory();
  ASSERT_EQ(mlockall(MCL_FUTURE), 0);
  Child child([&] {
    std::vector<unsigned char> resident(bytes / getpagesize() + 1);
    checked(mincore(memory.get(), bytes, resident.data()), "find resident pages");
    return std::ranges::count(resident, 1) < std::ssize(resident) / 16 && has(1) ? 0 : 1;
  });
  munlockall();
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(bytes_in_memory(), before);
}

TEST_F(AForkedChild, SharesNothingAndSaysSoIfThereIsNoMemoryForItsCopy) {
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit tight{pages * getpagesize() + bytes / 2, before.rlim_max};
  testing::internal::CaptureStderr();
  setrlimit(RLIMIT_AS, &tight);
  Child child([&] {
    if (mprotect(memory.get(), bytes, PROT_READ | PROT_WRITE) == 0) mark(7);
    return 0;
  });
  setrlimit(RLIMIT_AS, &before);
  EXPECT_EQ(child.wait(), 0);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("no memory for a copy"));
  EXPECT_TRUE(has(1));
}

TEST_F(AForkedChild, CostsAnotherThreadOfItsParentNoWrite) {
  std::atomic_ref counter(*reinterpret_cast<std::uint64_t*>(memory.get() + 64));
  std::uint64_t writes = 0;
  std::jthread writer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++writes) ++counter;
  });
  ASSERT_TRUE(eventually([&] { return counter > 0; }));
  EXPECT_EQ(mlockall(MCL_FUTURE), 0);
  Child child([] { return 0; });
  munlockall();
  EXPECT_EQ(child.wait(), 0);
  writer = {};
  EXPECT_EQ(counter.load(), writes);
}

}  // namespace
}  // namespace tutti::shm
