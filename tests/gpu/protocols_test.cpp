// The kernel's protocols and what it leaves after a failure, on real GPUs and on the stand-in.
#include <gmock/gmock.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "tests/gpu/rig.hpp"

namespace tutti::test {
namespace {

// A period of LL flags is 4,096 messages. The long messages at its start and end leave words with the same
// flags in the same slots, and the short ones between them overwrite only the first. A rank whose peer is
// late reads those words, since a reduction this small starts before the headers have come.
TEST(Protocols, WordsThatALongMessageLeftAPeriodOfFlagsAgoAreNotTakenForNew) {
  constexpr std::size_t kLong = 60;
  constexpr int kLongCalls = 2;  // one for each slot, or the first would overwrite the old words
  constexpr int kGroupCalls = 2047;
  Rig rig(spread(2));
  for (int period = 0; period < 3; ++period) {
    for (int call = 0; call < kLongCalls; ++call) {
      rig.fill(kLong, period * kLongCalls + call);
      ASSERT_OK(rig[0].all_reduce(kLong));
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      ASSERT_OK(rig[1].all_reduce(kLong));
      rig.expect_sums(kLong, period * kLongCalls + call);
    }
    for (int group = 0; group < 2 && period < 2; ++group) {
      ASSERT_OK(rig.in_group([&](Node& node) {
        for (int call = 1; call < kGroupCalls; ++call)
          tuttiAllReduce(node.in, node.out + call, 1, tuttiInt32, tuttiSum, node.comm, node.stream);
        return node.all_reduce(1);
      }));
    }
  }
}

TEST(Protocols, EightSendsEndBeforeTheirReceivesBegin) {
  constexpr int kSends = 8;
  for (const std::size_t count : {std::size_t{1}, kSmall * kSmall, kLarge / kSends}) {
    Rig rig(spread(2));
    rig.fill(kSends * count);
    for (const Node& node : rig.nodes) {
      for (int i = 0; i < kSends; ++i)
        ASSERT_OK(tuttiSend(node.in + i * count, count, tuttiInt32, 1 - node.rank, node.comm, node.stream));
      EXPECT_CUDA(cudaStreamSynchronize(node.stream));
    }
    for (const Node& node : rig.nodes) {
      for (int i = 0; i < kSends; ++i)
        ASSERT_OK(tuttiRecv(node.out + i * count, count, tuttiInt32, 1 - node.rank, node.comm, node.stream));
      EXPECT_EQ(node.read(node.out, kSends * count), input_of(1 - node.rank, kSends * count));
    }
  }
}

// A thread loads eight sources at once, and further ones four at a time.
TEST(Protocols, AReductionTakesMoreSourcesThanOneBatchHolds) {
  for (const int ranks : {9, 18}) {
    for (const char* algorithm : {"one_shot", "two_shot"}) {
      Rig rig(std::vector<int>(ranks, 0), [&](int, tuttiConfig_t& config) {
        config.algorithm = algorithm;
        config.maxCTAs = 1;
      });
      for (const std::size_t count : {kSmall, ranks == 9 ? kLarge / 7 : 2501})
        rig.expect_all_reduce_works(count);
    }
  }
}

// The elements of `out` that the call owns have all bits set, and the others are as they were.
void expect_filled(const Node& node, std::size_t first, std::size_t count) {
  Numbers expected(kLarge, 7);
  std::fill_n(expected.begin() + first, count, -1);
  EXPECT_TRUE(node.read(node.out, kLarge) == expected) << "on rank " << node.rank << ", of " << count;
}

TEST(AFailedCall, FillsAllOfItsOutputAndNothingBesideIt) {
  struct Case {
    std::size_t blocks_written;
    tuttiResult_t (*call)(const Node&, std::size_t);
  };
  const std::vector<Case> cases = {
      {1,
       [](const Node& at, std::size_t count) {
         return tuttiAllReduce(at.out + 1, at.out + 1, count, tuttiFloat32, tuttiSum, at.comm, at.stream);
       }},
      {2,
       [](const Node& at, std::size_t count) {
         return tuttiAllGather(at.in, at.out + 1, count, tuttiInt32, at.comm, at.stream);
       }},
      {1,
       [](const Node& at, std::size_t count) {
         return tuttiReduceScatter(at.in, at.out + 1, count, tuttiInt32, tuttiSum, at.comm, at.stream);
       }},
      {2,
       [](const Node& at, std::size_t count) {
         return tuttiAlltoAll(at.in, at.out + 1, count, tuttiInt32, at.comm, at.stream);
       }},
      {1,
       [](const Node& at, std::size_t count) {
         return tuttiScatter(nullptr, at.out + 1, count, tuttiInt32, 1, at.comm, at.stream);
       }},
      {1, [](const Node& at, std::size_t count) {
         return tuttiRecv(at.out + 1, count, tuttiInt32, 1, at.comm, at.stream);
       }}};
  for (const auto& [blocks_written, call] : cases) {
    for (const std::size_t count : {kSmall, kLarge / 2 - 1}) {
      Rig rig(spread(2));
      rig[0].write(rig[0].out, Numbers(kLarge, 7));
      ASSERT_OK(call(rig[0], count));
      ASSERT_OK(tuttiCommRevoke(rig[0].comm, 0));
      expect_filled(rig[0], 1, blocks_written * count);
    }
  }
}

TEST(AFailedCall, FillsTheOutputsOfTheCallsBehindItInItsGroupAndOnItsStream) {
  Rig rig(spread(2));
  const Node& node = rig[0];
  node.write(node.out, Numbers(kLarge, 7));
  const auto call = [&](int index) {
    EXPECT_OK(tuttiAllReduce(node.in, node.out + index * kSmall, kSmall, tuttiInt32, tuttiSum, node.comm,
                             node.stream));
  };
  constexpr int kGrouped = 20;  // more than a launch's arguments hold
  tuttiGroupStart();
  for (int index = 0; index < kGrouped; ++index) call(index);
  ASSERT_OK(tuttiGroupEnd());
  call(kGrouped);
  ASSERT_OK(tuttiCommAbort(std::exchange(rig[0].comm, nullptr)));
  expect_filled(node, 0, (kGrouped + 1) * kSmall);
}

TEST(AFailedCall, FillsItsOutputAtEveryLaterReplay) {
  for (const std::size_t count : {kSmall, kLarge}) {
    Rig rig(spread(2));
    const Graph graph(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(count)); });
    ASSERT_OK(tuttiCommDestroy(std::exchange(rig[1].comm, nullptr)));
    for (int replay = 0; replay < 3; ++replay) {
      rig[0].write(rig[0].out, Numbers(kLarge, 7));
      graph.launch(rig[0].stream);
      expect_filled(rig[0], 0, count);
    }
  }
}

}  // namespace
}  // namespace tutti::test
