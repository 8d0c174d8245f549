// The calls and operators that NCCL lacks.
#include <gmock/gmock.h>

#include "tests/conformance/workspace.hpp"

namespace tutti::conformance {
namespace {

TEST(Bitwise, ReducesEachBitAndTakesNoFloats) {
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
