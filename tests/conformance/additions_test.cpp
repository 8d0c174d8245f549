// The calls and operators that NCCL lacks.
#include <gmock/gmock.h>

#include <numeric>

#include "tests/conformance/workspace.hpp"

namespace tutti::conformance {
namespace {

const std::vector<std::size_t> kUnevenCounts{3, 0, 70'001, 1};

// The blocks end to end, each filled with a value of its own.
template <typename Value>
std::vector<int> blocks_of(const std::vector<std::size_t>& counts, Value value) {
  std::vector<int> all;
  for (int block = 0; block < std::ssize(counts); ++block) all.insert(all.end(), counts[block], value(block));
  return all;
}

TEST(Uneven, AllGatherAndReduceScatterInAndOutOfPlace) {
  for (const bool in_place : {false, true}) {
    with_each_rank({.ranks = 4, .bytes = 4 << 20}, [&](test::Member& me, Workspace& workspace) {
      const std::size_t count = kUnevenCounts[me.rank];
      const std::size_t start = std::reduce(kUnevenCounts.begin(), kUnevenCounts.begin() + me.rank);
      const std::vector<int> input =
          blocks_of(kUnevenCounts, [&](int block) { return (block + 1) << me.rank; });
      int* all = workspace.put(input);
      int* own = in_place ? all + start : workspace.put(std::vector(count + 1, -1));
      ASSERT_OK(tuttiReduceScatterV(all, own, kUnevenCounts.data(), tuttiInt, tuttiSum, me.comm,
                                    workspace.stream()));
      ASSERT_OK(tuttiAllGatherV(own, all, kUnevenCounts.data(), tuttiInt, me.comm, workspace.stream()));
      EXPECT_TRUE(workspace.get(all, input.size()) ==
                  blocks_of(kUnevenCounts, [](int block) { return (block + 1) * 15; }));
    });
  }
}

TEST(Uneven, AllToAllWithARankThatHasNothing) {
  with_each_rank({.ranks = 4, .bytes = 8 << 20}, [](test::Member& me, Workspace& workspace) {
    const auto count = [](int from, int to) { return from == 1 || to == 1 ? 0 : kUnevenCounts[to] + from; };
    std::vector<std::size_t> sent;
    std::vector<std::size_t> received;
    for (int peer = 0; peer < 4; ++peer) {
      sent.push_back(count(me.rank, peer));
      received.push_back(count(peer, me.rank));
    }
    std::vector<int> input = blocks_of(sent, [&](int to) { return 10 * me.rank + to; });
    std::vector<int> expected = blocks_of(received, [&](int from) { return 10 * from + me.rank; });
    input.push_back(-1);
    expected.push_back(-1);
    const int* in = workspace.put(input);
    int* out = workspace.put(std::vector(expected.size(), -1));
    ASSERT_OK(tuttiAlltoAllV(in, sent.data(), out, received.data(), tuttiInt, me.comm, workspace.stream()));
    EXPECT_TRUE(workspace.get(out, expected.size()) == expected);
  });
}

TEST(Bitwise, FoldsEachBitAndTakesNoFloats) {
  with_each_rank({3}, [](test::Member& me, Workspace& workspace) {
    constexpr std::array<std::uint8_t, 3> kBits{0b11110000, 0b11001100, 0b10101010};
    constexpr std::size_t kCount = 1031;
    const std::uint8_t* in = workspace.put(std::vector(kCount, kBits.at(me.rank)));
    std::uint8_t* out = workspace.put(std::vector<std::uint8_t>(kCount));
    for (const auto& [op, bits] :
         {std::pair{tuttiBitAnd, 0b10000000}, {tuttiBitOr, 0b11111110}, {tuttiBitXor, 0b10010110}}) {
      ASSERT_OK(tuttiAllReduce(in, out, kCount, tuttiUint8, op, me.comm, workspace.stream()));
      EXPECT_THAT(workspace.get(out, kCount), testing::Each(bits));
      EXPECT_EQ(tuttiAllReduce(in, out, 1, tuttiFloat, op, me.comm, workspace.stream()),
                tuttiInvalidArgument);
    }
  });
}

TEST(Estimate, GrowsWithSizeAndRunsNothing) {
  with_each_rank({.ranks = 2, .bytes = 1 << 17}, [](test::Member& me, Workspace& workspace) {
    int* data = workspace.put(std::vector(1 << 14, 1));
    float shorter = 0;
    for (const std::size_t count : {1, 1 << 14}) {
      tuttiSimInfo_t info = TUTTI_SIM_INFO_INITIALIZER;
      tuttiGroupStart();
      EXPECT_OK(tuttiAllReduce(data, data, count, tuttiInt, tuttiSum, me.comm, workspace.stream()));
      ASSERT_OK(tuttiGroupSimulateEnd(&info));
      EXPECT_GT(info.estimatedTime, shorter);
      shorter = info.estimatedTime;
    }
    EXPECT_EQ(workspace.get(data, 1).front(), 1);
  });
}

}  // namespace
}  // namespace tutti::conformance
