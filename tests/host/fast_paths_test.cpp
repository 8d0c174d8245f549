// The fast path for repeated calls, buffers that peers read in place, and results that outgrow the cache.
#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <span>

#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

using Collective = std::function<tuttiResult_t(float* in, float* out, std::size_t count, tuttiComm_t)>;

const std::vector<Collective>& all_collectives() {
  static const std::vector<Collective> kAll = {
      [](auto in, auto out, auto n, auto comm) {
        return tuttiBroadcast(in, out, n, tuttiFloat, 1, comm, nullptr);
      },
      [](auto in, auto out, auto n, auto comm) {
        return tuttiScatter(in, out, n, tuttiFloat, 1, comm, nullptr);
      },
      [](auto in, auto out, auto n, auto comm) {
        return tuttiGather(in, out, n, tuttiFloat, 2, comm, nullptr);
      },
      [](auto in, auto out, auto n, auto comm) {
        return tuttiReduce(in, out, n, tuttiFloat, tuttiAvg, 2, comm, nullptr);
      },
      [](auto in, auto out, auto n, auto comm) {
        return tuttiAllGather(in, out, n, tuttiFloat, comm, nullptr);
      },
      [](auto in, auto out, auto n, auto comm) {
        return tuttiAllReduce(in, out, n, tuttiFloat, tuttiSum, comm, nullptr);
      },
      [](auto in, auto, auto n, auto comm) {
        return tuttiAllReduce(in, in, n, tuttiFloat, tuttiSum, comm, nullptr);
      },
      [](auto in, auto out, auto n, auto comm) {
        return tuttiReduceScatter(in, out, n, tuttiFloat, tuttiSum, comm, nullptr);
      },
      [](auto in, auto out, auto n, auto comm) {
        return tuttiAlltoAll(in, out, n, tuttiFloat, comm, nullptr);
      },
      [](auto in, auto, auto n, auto comm) { return tuttiAlltoAll(in, in, n, tuttiFloat, comm, nullptr); }};
  return kAll;
}

// `both` has an input and then an output. The first call, in a group and on ordinary memory, takes no fast
// path.
void expect_same_bits(const Seat& seat, tuttiComm_t comm, std::size_t count, std::span<float> both) {
  std::vector<float> before(both.size());
  std::mt19937 random(seat.rank);
  for (float& value : before) value = static_cast<float>(random()) / 3;
  for (const Collective& collective : all_collectives()) {
    std::vector<float> expected = before;
    tuttiGroupStart();
    collective(expected.data(), &expected[both.size() / 2], count, comm);
    ASSERT_OK(tuttiGroupEnd());
    for (int repeat = 0; repeat < 3; ++repeat) {
      std::ranges::copy(before, both.begin());
      // A wait that outlasts the fast path hands the call over in its midst.
      if (repeat == 2 && seat.rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      ASSERT_OK(collective(both.data(), &both[both.size() / 2], count, comm));
      EXPECT_EQ(std::memcmp(both.data(), expected.data(), both.size_bytes()), 0)
          << "collective " << &collective - all_collectives().data() << ", count " << count << ", repeat "
          << repeat;
    }
  }
}

class FastPaths : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, FastPaths, testing::Values("one_shot", "two_shot", "ring", "tree"));

TEST_P(FastPaths, GiveTheSchedulesOwnBits) {
  const Setting algorithm("TUTTI_ALGO", GetParam());
  on_processes(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    for (const std::size_t count : {1, 37, 2051, 100'003}) {
      void* memory = nullptr;
      ASSERT_OK(tuttiMemAlloc(&memory, (6 * count + 1) * sizeof(float)));
      expect_same_bits(seat, comm, count, {static_cast<float*>(memory) + 1, 6 * count});
      EXPECT_OK(tuttiMemFree(memory));
    }
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST_P(FastPaths, StreamLargeSumsToAnyAddressAndNoFurther) {
  const Setting algorithm("TUTTI_ALGO", GetParam());
  for (const int ranks : {2, 3}) {
    on_processes(ranks, [ranks](const Seat& seat) {
      constexpr std::size_t kCount = (2 << 20) + 1001;
      tuttiComm_t comm = joined(seat);
      void* memory = nullptr;
      ASSERT_OK(tuttiMemAlloc(&memory, kCount * sizeof(int)));
      auto* input = static_cast<int*>(memory);
      std::iota(input, input + kCount, seat.rank);
      std::vector<int> sums(kCount + 2, -1);
      for (std::size_t i = 0; i < kCount; ++i)
        sums[i + 1] = ranks * static_cast<int>(i) + ranks * (ranks - 1) / 2;

      std::vector<int> output(kCount + 2, -1);
      EXPECT_OK(tuttiAllReduce(input, &output[1], kCount, tuttiInt, tuttiSum, comm, nullptr));
      EXPECT_TRUE(output == sums);
      std::ranges::fill(output, -1);
      EXPECT_OK(tuttiReduce(input, &output[1], kCount, tuttiInt, tuttiSum, 1, comm, nullptr));
      EXPECT_EQ(output == sums, seat.rank == 1);
      EXPECT_OK(tuttiMemFree(memory));
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }
}

TEST(FastPath, StillComparesEachCall) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    for (int call = 0; call < 3; ++call) EXPECT_OK(barrier(comm));
    int value = 0;
    expect_error(
        tuttiAllReduce(&value, &value, 1, seat.rank == 0 ? tuttiInt : tuttiFloat, tuttiSum, comm, nullptr),
        tuttiInvalidUsage, "all_reduce #4", "same type");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(ZeroCopy, ASendLastsUntilThePeerHasReadAndASenderThatGivesUpFailsIt) {
  constexpr std::size_t kBytes = 64 << 10;
  std::array<tuttiComm_t, 2> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
  void* zero_copy = nullptr;
  ASSERT_OK(tuttiMemAlloc(&zero_copy, kBytes));
  std::vector<char> received(kBytes);
  const auto receive = [&] { return tuttiRecv(received.data(), kBytes, tuttiChar, 0, comms[1], nullptr); };
  // The first message is copied, and offers the heap.
  ASSERT_OK(tuttiSend(zero_copy, kBytes, tuttiChar, 1, comms[0], nullptr));
  ASSERT_OK(receive());

  tuttiRequest_t request = nullptr;
  tuttiGroupStart();
  tuttiSend(zero_copy, kBytes, tuttiChar, 1, comms[0], nullptr);
  ASSERT_OK(tuttiGroupEndAsync(&request, 0.01));
  EXPECT_EQ(tuttiRequestWait(request, 0), tuttiInProgress);
  EXPECT_OK(tuttiCommAbort(comms[0]));
  tuttiRequestFree(request);
  EXPECT_OK(tuttiMemFree(zero_copy));
  expect_error(receive(), tuttiRemoteError, "rank 0", "gave up in the midst of a call");
  expect_error(tuttiMemFree(zero_copy), tuttiInvalidArgument, "ptr");
  EXPECT_OK(tuttiCommDestroy(comms[1]));
}

}  // namespace
}  // namespace tutti::test
