// Calls of one group that use the same memory.
#include <gmock/gmock.h>

#include <numeric>

#include "tests/conformance/workspace.hpp"

namespace tutti::conformance {
namespace {

// More than a FIFO holds, and cut differently by each collective.
constexpr std::size_t kShared = kSanitized ? 30'003 : 600'003;
constexpr World kThree{.ranks = 3, .bytes = 17 * kShared};

std::vector<int> counting_from(int first, std::size_t count = kShared) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

TEST(Overlap, ACollectiveTakesTheResultOfTheOneBefore) {
  with_each_rank(kThree, [](test::Member& me, Workspace& workspace) {
    constexpr std::size_t kThird = kShared / 3;
    const int* in = workspace.put(counting_from(me.rank));
    int* sums = workspace.put(std::vector(kShared, -1));
    int* out = workspace.put(std::vector(kShared, -1));
    const std::vector<std::size_t> sent{kThird + 1, kThird, kThird - 1};
    const std::vector<std::size_t> received(3, sent[me.rank]);
    int* spread = workspace.put(std::vector(3 * received[0], -1));
    ASSERT_OK(tuttiGroupStart());
    EXPECT_OK(tuttiAllReduce(in, sums, kShared, tuttiInt, tuttiSum, me.comm, workspace.stream()));
    EXPECT_OK(tuttiAllGather(sums + kShared - 1, out, 1, tuttiInt, me.comm, workspace.stream()));
    EXPECT_OK(
        tuttiAlltoAllV(sums, sent.data(), spread, received.data(), tuttiInt, me.comm, workspace.stream()));
    EXPECT_OK(tuttiBroadcast(in, sums, kShared, tuttiInt, 2, me.comm, workspace.stream()));
    ASSERT_OK(tuttiGroupEnd());
    EXPECT_THAT(workspace.get(out, 3), testing::Each(3 * kShared));
    const auto first = static_cast<int>(std::reduce(sent.begin(), sent.begin() + me.rank));
    std::vector<int> expected(3 * received[0]);
    for (std::size_t k = 0; k < expected.size(); ++k)
      expected[k] = 3 * (first + static_cast<int>(k % received[0]) + 1);
    EXPECT_TRUE(workspace.get(spread, expected.size()) == expected);
    EXPECT_TRUE(workspace.get(sums, kShared) == counting_from(2));
  });
}

TEST(Overlap, ASendTakesWhatItsBufferHeldBeforeALaterReceive) {
  with_each_rank(kThree, [](test::Member& me, Workspace& workspace) {
    int* data = workspace.put(counting_from(me.rank, kShared + 1));
    for (int round = 0; round < 2; ++round) {
      ASSERT_OK(tuttiGroupStart());
      EXPECT_OK(tuttiSend(data, kShared, tuttiInt, (me.rank + 1) % 3, me.comm, workspace.stream()));
      EXPECT_OK(tuttiRecv(data + round, kShared, tuttiInt, (me.rank + 2) % 3, me.comm, workspace.stream()));
      ASSERT_OK(tuttiGroupEnd());
    }
    EXPECT_TRUE(workspace.get(data + 1, kShared) == counting_from((me.rank + 1) % 3));
  });
}

TEST(Overlap, TheLaterOfTwoReceivesFromOnePeerStands) {
  with_each_rank({.ranks = 2, .bytes = 16 * kShared}, [](test::Member& me, Workspace& workspace) {
    constexpr std::size_t kTail = kShared / 3;
    int* data = workspace.put(counting_from(me.rank == 0 ? 0 : -5));
    int* last = me.rank == 0 ? data : data + kShared - kTail;
    ASSERT_OK(tuttiGroupStart());
    for (const auto& [buffer, count] : {std::pair{data, kShared}, {last, kTail}}) {
      EXPECT_OK(me.rank == 0 ? tuttiSend(buffer, count, tuttiInt, 1, me.comm, workspace.stream())
                             : tuttiRecv(buffer, count, tuttiInt, 0, me.comm, workspace.stream()));
    }
    ASSERT_OK(tuttiGroupEnd());
    EXPECT_TRUE(workspace.get(last, kTail) == counting_from(0, kTail));
  });
}

TEST(Overlap, WhatNoCallChangesMayBeShared) {
  with_each_rank({2}, [](test::Member& me, Workspace& workspace) {
    int* all = workspace.put(std::vector{me.rank + 1, me.rank + 1});
    int* own = all + me.rank;
    int* got = workspace.put(std::vector{0});
    ASSERT_OK(tuttiGroupStart());
    EXPECT_OK(tuttiAllGather(own, all, 1, tuttiInt, me.comm, workspace.stream()));
    EXPECT_OK(tuttiRecv(own, 1, tuttiInt, me.rank, me.comm, workspace.stream()));
    EXPECT_OK(tuttiSend(own, 1, tuttiInt, me.rank, me.comm, workspace.stream()));
    EXPECT_OK(tuttiSend(own, 1, tuttiInt, 1 - me.rank, me.comm, workspace.stream()));
    EXPECT_OK(tuttiRecv(got, 1, tuttiInt, 1 - me.rank, me.comm, workspace.stream()));
    ASSERT_OK(tuttiGroupEnd());
    EXPECT_THAT(workspace.get(all, 2), testing::ElementsAre(1, 2));
    EXPECT_EQ(workspace.get(got, 1).front(), 2 - me.rank);
  });
}

TEST(Overlap, CallsWhoseResultWouldDependOnTimingAreRefusedAndRunNothing) {
  with_each_rank({3}, [](test::Member& me, Workspace& workspace) {
    int* data = workspace.put(std::vector(40, 7));
    using Make = std::function<tuttiResult_t(int*)>;
    const auto receive_from = [&](int ahead) -> Make {
      return [&, ahead](int* to) {
        return tuttiRecv(to, 8, tuttiInt, (me.rank + ahead) % 3, me.comm, workspace.stream());
      };
    };
    const Make send = [&](int* from) {
      return tuttiSend(from, 8, tuttiInt, (me.rank + 1) % 3, me.comm, workspace.stream());
    };
    const Make sum_from = [&](int* from) {
      return tuttiAllReduce(from, data + 24, 8, tuttiInt, tuttiSum, me.comm, workspace.stream());
    };
    const Make sum_into = [&](int* to) {
      return tuttiAllReduce(data + 32, to, 8, tuttiInt, tuttiSum, me.comm, workspace.stream());
    };
    for (const auto& [first, second] : {std::pair{receive_from(1), receive_from(2)},
                                        {receive_from(1), send},
                                        {sum_into, send},
                                        {receive_from(1), sum_from},
                                        {sum_from, receive_from(1)}}) {
      ASSERT_OK(tuttiGroupStart());
      EXPECT_OK(first(data + 7));
      EXPECT_OK(sum_into(data + 16));
      EXPECT_OK(second(data));
      EXPECT_EQ(tuttiGroupEnd(), tuttiInvalidUsage);
      EXPECT_THAT(tuttiGetLastError(nullptr),
                  testing::ContainsRegex("call 1 .* and call 3 .* use the same memory"));
    }
    ASSERT_OK(tuttiGroupStart());
    EXPECT_OK(tuttiSend(data, 8, tuttiInt, me.rank, me.comm, workspace.stream()));
    EXPECT_OK(receive_from(0)(data));
    EXPECT_OK(sum_into(data));
    EXPECT_EQ(tuttiGroupEnd(), tuttiInvalidUsage);
    EXPECT_THAT(workspace.get(data, 40), testing::Each(7));
    EXPECT_OK(tuttiBarrier(me.comm));
  });
}

}  // namespace
}  // namespace tutti::conformance
