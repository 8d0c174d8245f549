// The fast path and the copy methods, none of which may change a result.
#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <span>

#include "src/api/arguments.hpp"
#include "src/api/handle.hpp"
#include "tests/host/support.hpp"
#include "tests/refused_system_call.hpp"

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

std::string twin_trace() { return fmt::format("{}tutti-twin-{}.json", testing::TempDir(), getpid()); }

// Returns a communicator of the same ranks that takes no fast path, since it is traced, and copies plainly.
tuttiComm_t plain_twin(const Seat& seat, tuttiComm_t comm) {
  Seat twin = seat;
  if (seat.rank == 0) twin.id = new_id();
  EXPECT_OK(tuttiBcast(&twin.id, sizeof twin.id, tuttiChar, 0, comm, nullptr));
  const Setting trace("TUTTI_TRACE", twin_trace().c_str());
  const Setting copy("TUTTI_COPY", "vector");
  return joined(twin);
}
void destroy_twin(tuttiComm_t twin) {
  EXPECT_OK(tuttiCommDestroy(twin));
  EXPECT_EQ(std::remove(twin_trace().c_str()), 0);
}

// `both` has an input and then an output.
void expect_same_bits(const Seat& seat, tuttiComm_t comm, tuttiComm_t twin, std::size_t count,
                      std::span<float> both) {
  std::vector<float> before(both.size());
  std::mt19937 random(seat.rank);
  for (float& value : before) value = static_cast<float>(random()) / 3;
  for (const Collective& collective : all_collectives()) {
    std::vector<float> expected = before;
    ASSERT_OK(collective(expected.data(), &expected[both.size() / 2], count, twin));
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
INSTANTIATE_TEST_SUITE_P(, FastPaths,
                         testing::Values("one_shot", "two_shot", "ring", "tree", "recursive_doubling"));

TEST_P(FastPaths, GiveTheSchedulesOwnBits) {
  const Setting algorithm("TUTTI_ALGO", GetParam());
  on_processes(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    tuttiComm_t twin = plain_twin(seat, comm);
    for (const std::size_t count : {1, 37, 2051, 100'003}) {
      void* memory = nullptr;
      ASSERT_OK(tuttiMemAlloc(&memory, (6 * count + 1) * sizeof(float)));
      expect_same_bits(seat, comm, twin, count, {static_cast<float*>(memory) + 1, 6 * count});
      EXPECT_OK(tuttiMemFree(memory));
    }
    destroy_twin(twin);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST_P(FastPaths, StreamLargeSumsToAnyAddressAndNoFurther) {
  const Setting algorithm("TUTTI_ALGO", GetParam());
  const Setting copy("TUTTI_COPY", "stream");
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

class CopyMethodsInCalls : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, CopyMethodsInCalls, testing::Values("auto", "string", "stream", "single", "swap"));

// One rank may not read the others' memory, and so gets by copy what they offer it.
TEST_P(CopyMethodsInCalls, ChangeNoResult) {
  const Setting copy("TUTTI_COPY", GetParam());
  on_processes(3, [](const Seat& seat) {
    if (seat.rank == 2) refuse_system_call(SYS_process_vm_readv);
    tuttiComm_t comm = joined(seat);
    tuttiComm_t twin = plain_twin(seat, comm);
    for (const std::size_t count : {2051, 270'001}) {
      std::vector<float> both(6 * count);
      expect_same_bits(seat, comm, twin, count, both);
    }
    destroy_twin(twin);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(CopySetting, ThatNamesNoMethodIsRefused) {
  const Setting copy("TUTTI_COPY", "quick");
  tuttiComm_t comm = nullptr;
  expect_error(tuttiCommInitAll(&comm, 1, nullptr), tuttiInvalidArgument, "TUTTI_COPY",
               "vector, string, stream, single, swap");
}

// Only the fast path can end a call without the wait loop.
TEST(FastPath, ServesEverySmallSizeTypeAndTagOnceItsLinksAreOpen) {
  std::array<tuttiComm_t, 2> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
  std::array<int, 1000> sent{};
  std::array<int, 1000> received{};
  std::iota(sent.begin(), sent.end(), 1);
  const auto ends_at_once = [&](int rank, Kind kind, std::size_t count, std::optional<int> tag) {
    const tuttiComm::Use communicator(comms.at(rank));
    api::Checked call =
        api::check(*communicator, {kind, sent.data(), rank == 0 ? sent.data() : received.data(), count,
                                   count % 2 == 0 ? tuttiInt : tuttiFloat, tuttiSum,
                                   kind == Kind::send ? 1 : 0, nullptr, false, tag});
    const bool ended = communicator->start(call.operation, 0);
    communicator->finish_calls();
    return ended;
  };
  for (const std::size_t count : {1, 2, 9, 1000, 131}) {
    for (const auto& [sends, receives, tag] :
         {std::tuple{Kind::broadcast, Kind::broadcast, std::optional<int>()},
          {Kind::send, Kind::receive, std::nullopt},
          {Kind::send, Kind::receive, count}}) {
      received = {};
      EXPECT_EQ(ends_at_once(0, sends, count, tag), count != 1);
      EXPECT_EQ(ends_at_once(1, receives, count, tag), count != 1);
      EXPECT_EQ(std::ranges::mismatch(sent, received).in1 - sent.begin(), count);
    }
  }
  for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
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

}  // namespace
}  // namespace tutti::test
