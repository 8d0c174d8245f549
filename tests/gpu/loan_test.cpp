// Large all-reduces that work on the peers' own buffers, on real GPUs and on the stand-in.
#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <utility>

#include "tests/gpu/process_rig.hpp"
#include "tutti/call.hpp"

namespace tutti::test {
namespace {

// Small calls are staged, and a fold in rank order does not depend on where the calls are cut.
void expect_bits_of_staged_calls(Rig& rig, tuttiDataType_t type, tuttiRedOp_t op) {
  const std::size_t width = size_of(static_cast<DataType>(type));
  const std::size_t count = kLoanBytes / width + 37;
  const std::size_t room = kLoanCount + 128;
  const auto outputs_in_calls_of = [&](std::size_t most) {
    for (Node& node : rig.nodes) node.write(node.out, Numbers(room, -1));
    for (std::size_t done = 0; done < count; done += most) {
      EXPECT_OK(rig.in_group([&](Node& node) {
        const std::size_t skip = (done + node.rank) * width;  // so each rank is aligned differently
        return tuttiAllReduce(reinterpret_cast<char*>(node.in) + skip,
                              reinterpret_cast<char*>(node.out) + skip, std::min(most, count - done), type,
                              op, node.comm, node.stream);
      }));
    }
    std::vector<Numbers> outputs;
    for (Node& node : rig.nodes) outputs.push_back(node.read(node.out, room));
    return outputs;
  };
  const std::vector<Numbers> lent = outputs_in_calls_of(count);
  EXPECT_NE(lent[0], Numbers(room, -1));
  EXPECT_TRUE(lent == outputs_in_calls_of(count / 2 + 1)) << "type " << type << ", operator " << op;
}

TEST(Loans, GiveTheBitsOfTheDirectSchedule) {
  LoanRig rig(spread(3));
  std::mt19937 random(1);
  for (Node& node : rig.nodes) {
    Numbers bits(kLoanCount + 128);
    std::ranges::generate(bits, [&] { return static_cast<int>(random()); });
    node.write(node.in, bits);
  }
  expect_bits_of_staged_calls(rig, tuttiFloat32, tuttiSum);
  if (conformance::kSanitized) return;
  expect_bits_of_staged_calls(rig, tuttiBfloat16, tuttiAvg);
  expect_bits_of_staged_calls(rig, tuttiFloat16, tuttiSum);
  expect_bits_of_staged_calls(rig, tuttiFloat64, tuttiProd);
  expect_bits_of_staged_calls(rig, tuttiInt64, tuttiMin);
  expect_bits_of_staged_calls(rig, tuttiInt8, tuttiAvg);
  expect_bits_of_staged_calls(rig, tuttiFloat8e4m3, tuttiMax);
}

TEST(Loans, WorkInPlaceFromThreadsWithSeveralTilesForEachJob) {
  constexpr std::size_t kCount = 2 * kLoanCount + 1;
  LoanRig rig(spread(2), kCount, "direct", 1);
  rig.fill(kCount);
  rig.on_threads([&](Node& node) {
    EXPECT_OK(tuttiAllReduce(node.in, node.in, kCount, tuttiInt32, tuttiSum, node.comm, node.stream));
  });
  for (Node& node : rig.nodes) EXPECT_EQ(node.read(node.in, kCount), sum_of(2, kCount));
}

TEST(Loans, CanBeReplayedBesideSmallCallsThatThePeerGroupsDifferently) {
  LoanRig rig(spread(2));
  const auto both = [](Node& node) {
    EXPECT_OK(node.all_reduce(kLoanCount));
    EXPECT_OK(tuttiAllReduce(node.in + kLoanCount, node.out + kLoanCount, kSmall, tuttiInt32, tuttiSum,
                             node.comm, node.stream));
  };
  const Graph graph(rig[0].stream, [&] {
    tuttiGroupStart();
    both(rig[0]);
    EXPECT_OK(tuttiGroupEnd());
  });
  for (int round = 0; round < 2; ++round) {
    rig.fill(kLoanCount + kSmall, round);
    graph.launch(rig[0].stream);
    both(rig[1]);
    rig.expect_sums(kLoanCount + kSmall, round);
    rig.expect_all_reduce_works(kSmall);
  }
}

TEST(Loans, LeaveEachRankItsOwnMultiplier) {
  LoanRig rig(spread(2));
  rig.fill(kLoanCount);
  ASSERT_OK(rig.in_group([](Node& node) {
    tuttiRedOp_t op = tuttiSum;
    EXPECT_OK(tuttiRedOpCreatePreMulSum(&op, &node.rank, tuttiInt32, tuttiScalarHostImmediate, node.comm));
    return tuttiAllReduce(node.in, node.out, kLoanCount, tuttiInt32, op, node.comm, node.stream);
  }));
  for (Node& node : rig.nodes) EXPECT_EQ(node.read(node.out, kLoanCount), input_of(1, kLoanCount));
}

TEST(Loans, AreNotMadeBetweenRanksThatDisagree) {
  const Numbers untouched(kLoanCount, -1);
  for (const std::size_t other : {kLoanCount + 1, kSmall}) {
    LoanRig rig(spread(2));
    for (Node& node : rig.nodes) node.write(node.out, untouched);
    ASSERT_OK(rig.in_group([&](Node& node) { return node.all_reduce(node.rank == 0 ? kLoanCount : other); }));
    for (Node& node : rig.nodes) {
      EXPECT_EQ(node.read(node.out, kLoanCount), untouched);
      EXPECT_THAT(node.await_failure(tuttiInvalidUsage),
                  testing::AllOf(testing::HasSubstr(std::to_string(kLoanCount)),
                                 testing::HasSubstr(std::to_string(other))));
    }
  }
}

// The sender is soon at its next call, so only its message can show the difference.
TEST(Loans, NoticeAPeerThatOnlySends) {
  LoanRig rig(spread(2));
  ASSERT_OK(tuttiBroadcast(rig[1].in, rig[1].out, kSmall, tuttiInt32, 1, rig[1].comm, rig[1].stream));
  ASSERT_OK(rig[1].all_reduce(0));
  ASSERT_OK(rig[0].all_reduce(kLoanCount));
  EXPECT_THAT(rig[0].await_failure(tuttiInvalidUsage), testing::HasSubstr("broadcast"));
}

TEST(Loans, ALatePeerLeavesAloneTheBuffersOfARankThatHasAborted) {
  LoanRig rig(spread(2));
  const Numbers untouched(kLoanCount, -1);
  for (Node& node : rig.nodes) node.write(node.out, untouched);
  ASSERT_OK(rig[0].all_reduce(kLoanCount));
  Gate gate(rig[1].stream);
  ASSERT_OK(rig[1].all_reduce(kLoanCount));
  ASSERT_OK(tuttiCommAbort(std::exchange(rig[0].comm, nullptr)));
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
  gate.open();
  EXPECT_THAT(rig[1].await_failure(tuttiRemoteError), testing::HasSubstr("rank 0"));
  for (int rank : {1, 0}) EXPECT_EQ(rig[rank].read(rig[rank].out, kLoanCount), untouched);
}

TEST(Loans, BetweenProcessesFollowBuffersThatComeAndGo) {
  on_processes(2, [](const Seat& seat) {
    Lender lender(seat, spread(2)[seat.rank], seat.rank == 0 ? Source::registered : Source::library);
    for (int life = 0; life < 2; ++life) {
      for (int call = 0; call < 2; ++call) lender.expect_sum();
      lender.deregister();
      lender.free();
      lender.allocate();
    }
  });
}

TEST(Loans, AnAbortInTheMidstGivesNoBufferBackEarly) {
  expect_safe_abort(spread(2), kLoanCount, [] {});
}

}  // namespace
}  // namespace tutti::test
