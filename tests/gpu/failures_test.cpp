// Kernels that would wait for ever, on real GPUs and on the stand-in.
#include <gmock/gmock.h>

#include <array>
#include <csignal>
#include <thread>
#include <utility>

#include "tests/gpu/rig.hpp"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Failures, AbortReleasesAKernelWhosePeerNeverComesAndThoseBehindIt) {
  Rig rig(spread(2));
  for (int i = 0; i < 3; ++i) ASSERT_OK(rig[0].all_reduce(kLarge));
  EXPECT_EQ(cudaStreamQuery(rig[0].stream), cudaErrorNotReady);
  ASSERT_OK(tuttiCommAbort(std::exchange(rig[0].comm, nullptr)));
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
}

TEST(Failures, AbortDoesNotWaitForAStreamThatIsHeldUp) {
  Rig rig(spread(2));
  Gate gate(rig[0].stream);
  ASSERT_OK(rig[0].all_reduce(kSmall));
  for (Node& node : rig.nodes) ASSERT_OK(tuttiCommAbort(std::exchange(node.comm, nullptr)));
  gate.open();
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
}

TEST(Failures, DestroyDoesNotWaitForAnotherCommunicatorsKernel) {
  Rig waiting({0, 0});
  Rig leaving({0, 0});
  waiting.fill(kSmall);
  ASSERT_OK(waiting[0].all_reduce(kSmall));
  for (Node& node : leaving.nodes) ASSERT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
  ASSERT_OK(waiting[1].all_reduce(kSmall));
  waiting.expect_sums(kSmall);
}

TEST(Failures, AKilledPeerFailsTheSurvivorAndEndsItsKernel) {
  const auto body = [](const Seat& seat) {
    Node node(seat.rank, spread(2)[seat.rank]);
    node.join(seat);
    node.expect_all_reduce_works(2, kSmall);
    int token = 0;  // host memory, so that the survivor is past its first call when the other dies
    if (seat.rank == 1) {
      EXPECT_OK(tuttiRecv(&token, 1, tuttiInt32, 0, node.comm, nullptr));
      std::raise(SIGKILL);
    }
    EXPECT_OK(node.all_reduce(kLarge));
    tuttiSend(&token, 1, tuttiInt32, 1, node.comm, nullptr);
    EXPECT_CUDA(cudaStreamSynchronize(node.stream));
    EXPECT_THAT(node.await_failure(tuttiRemoteError), AllOf(HasSubstr("rank 1"), HasSubstr("died")));
  };
  EXPECT_THAT(ends_of_processes(2, body), ElementsAre(0, -SIGKILL));
}

TEST(Failures, APeerThatLeavesWithoutItsCallIsNamed) {
  Rig rig(spread(2));
  Gate gate(rig[0].stream);  // a message that came before the destroy would make that fail
  ASSERT_OK(rig[0].all_reduce(kSmall));
  ASSERT_OK(tuttiCommDestroy(std::exchange(rig[1].comm, nullptr)));
  gate.open();
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
  EXPECT_THAT(rig[0].await_failure(tuttiRemoteError), AllOf(HasSubstr("rank 1"), HasSubstr("left")));
}

TEST(Failures, ATimeoutNamesTheCallAndTheLatePeer) {
  const Setting timeout("TUTTI_TIMEOUT", "1");
  Rig rig(spread(2));
  ASSERT_OK(tuttiRecv(rig[0].out, kSmall, tuttiInt32, 1, rig[0].comm, rig[0].stream));
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
  EXPECT_THAT(rig[0].await_failure(tuttiRemoteError), AllOf(HasSubstr("recv"), HasSubstr("rank 1")));
}

TEST(Failures, ATimeoutNamesWhoHasNotArrivedAndNotTheNeighbourThatWaits) {
  Rig rig(spread(3), [](int rank, tuttiConfig_t& config) {
    config.algorithm = "ring";
    config.timeoutMs = rank == 0 ? 4000 : 0;
  });
  rig.expect_all_reduce_works(kSmall);
  for (const int rank : {2, 0}) ASSERT_OK(rig[rank].all_reduce(kSmall));
  for (const int rank : {2, 0}) {
    EXPECT_CUDA(cudaStreamSynchronize(rig[rank].stream));
    EXPECT_THAT(rig[rank].await_failure(tuttiRemoteError),
                AllOf(HasSubstr("all_reduce #2: rank 0 is waiting for rank 1 (host "),
                      HasSubstr("whose last call was all_reduce #1, and gave up")));
  }
}

TEST(Failures, RevokeReleasesAKernelAndLeavesACommunicatorThatCanBeShrunk) {
  Rig rig(spread(2));
  ASSERT_OK(rig[0].all_reduce(kLarge));
  EXPECT_EQ(cudaStreamQuery(rig[0].stream), cudaErrorNotReady);
  std::jthread([&] { EXPECT_OK(tuttiCommRevoke(rig[0].comm, 0)); }).join();
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
  EXPECT_EQ(rig[0].all_reduce(kSmall), tuttiInvalidUsage);
  rig.on_threads([](Node& node) {
    tuttiComm_t copy = nullptr;
    ASSERT_OK(tuttiCommShrink(node.comm, nullptr, 0, &copy, nullptr, TUTTI_SHRINK_ABORT));
    EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, copy)));
  });
  rig.expect_all_reduce_works(kLarge);
}

TEST(Failures, SurvivorsShrinkAndGoOnWithGpuMemory) {
  const auto body = [](const Seat& seat) {
    Node node(seat.rank, spread(3)[seat.rank]);
    node.join(seat);
    if (seat.rank != 0) {
      EXPECT_OK(node.all_reduce(kLarge));
    }
    std::array<int, 3> all{};  // host memory, so that the kernels are launched before rank 0 dies
    EXPECT_OK(tuttiGather(&seat.rank, all.data(), 1, tuttiInt32, 0, node.comm, nullptr));
    if (seat.rank == 0) std::raise(SIGKILL);
    EXPECT_THAT(node.await_failure(tuttiRemoteError), AllOf(HasSubstr("rank 0"), HasSubstr("died")));
    int dead = 0;
    tuttiComm_t smaller = nullptr;
    ASSERT_OK(tuttiCommShrink(node.comm, &dead, 1, &smaller, nullptr, TUTTI_SHRINK_ABORT));
    EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, smaller)));
    --node.rank;
    node.expect_all_reduce_works(2, kLarge);
    EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
  };
  EXPECT_THAT(ends_of_processes(3, body), ElementsAre(-SIGKILL, 0, 0));
}

TEST(Failures, AReplacementJoinsWithItsGpu) {
  Rig rig(spread(3));
  ASSERT_OK(tuttiCommAbort(std::exchange(rig[2].comm, nullptr)));
  rig.on_threads([](Node& node) {
    int gone = 2;
    tuttiComm_t smaller = nullptr;
    if (node.rank == gone) return;
    ASSERT_OK(tuttiCommShrink(node.comm, &gone, 1, &smaller, nullptr, TUTTI_SHRINK_ABORT));
    EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, smaller)));
  });
  tuttiUniqueId id{};
  ASSERT_OK(tuttiCommGetUniqueId(rig[0].comm, &id));
  rig.on_threads([&](Node& node) {
    EXPECT_CUDA(cudaSetDevice(node.device));
    tuttiComm_t grown = nullptr;
    ASSERT_OK(tuttiCommGrow(node.comm, 3, &id, node.comm ? -1 : node.rank, &grown, nullptr));
    EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, grown)));
  });
  rig.expect_all_reduce_works(kLarge);
}

// Expects that both ranks report the mismatch, in an error that has both values, and neither has data of the
// other call in its output.
void expect_disagreement(Rig& rig, const std::function<tuttiResult_t(Node&)>& calls, const std::string& one,
                         const std::string& other) {
  for (Node& node : rig.nodes) node.write(node.out, Numbers(kLarge, 7));
  ASSERT_OK(rig.in_group(calls));
  for (Node& node : rig.nodes) {
    EXPECT_THAT(node.read(node.out, kLarge), testing::Each(testing::AnyOf(7, -1)));
    EXPECT_THAT(node.await_failure(tuttiInvalidUsage), AllOf(HasSubstr(one), HasSubstr(other)));
    EXPECT_EQ(node.all_reduce(kSmall), tuttiInvalidUsage);
  }
}

TEST(Disagreement, IsFoundWhenThePeerHasOnlySentAndGoneOn) {
  Rig rig(spread(3), [](int, tuttiConfig_t& config) { config.algorithm = "direct"; });
  for (Node& node : rig.nodes) {
    ASSERT_OK(tuttiGather(node.in, node.out, 1, tuttiInt32, node.rank == 2 ? 1 : 0, node.comm, node.stream));
    for (int k = 0; k < 40; ++k) tuttiBcast(nullptr, 0, tuttiInt32, 0, node.comm, node.stream);
  }
  EXPECT_THAT(rig[0].await_failure(tuttiInvalidUsage), HasSubstr("rank 2"));
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
}

TEST(Disagreement, OnAnEmptyBlockOfAnUnevenAllToAll) {
  Rig rig(spread(2));
  const auto calls = [](Node& node) {
    const std::array<std::size_t, 2> sent{0, 0};
    const std::array<std::size_t, 2> received{node.rank == 1 ? kSmall : 0, 0};
    return tuttiAlltoAllV(nullptr, sent.data(), node.out, received.data(), tuttiInt32, node.comm,
                          node.stream);
  };
  expect_disagreement(rig, calls, "passed 0 int32", "passed 33 int32");
}

TEST(Disagreement, OnASendThatIsNeverReceivedIsFoundAtDestroy) {
  Rig rig(spread(2));
  ASSERT_OK(tuttiSend(rig[0].in, kSmall, tuttiInt32, 1, rig[0].comm, rig[0].stream));
  ASSERT_OK(tuttiCommDestroy(std::exchange(rig[0].comm, nullptr)));
  EXPECT_EQ(tuttiCommDestroy(std::exchange(rig[1].comm, nullptr)), tuttiInvalidUsage);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("never received"));
}

TEST(Disagreement, OnACountThatAlsoChangesProtocolAndBlocks) {
  Rig rig(spread(2));
  expect_disagreement(
      rig, [](Node& node) { return node.all_reduce(node.rank == 0 ? kSmall : kLarge); }, "33",
      std::to_string(kLarge));
}

TEST(Disagreement, OnATypeOfTheSameSize) {
  Rig rig({0, 0});
  const auto calls = [](Node& node) {
    return tuttiAllReduce(node.in, node.out, kLarge, node.rank == 0 ? tuttiInt32 : tuttiFloat32, tuttiSum,
                          node.comm, node.stream);
  };
  expect_disagreement(rig, calls, "int32", "float32");
}

TEST(Disagreement, OnTheRootSoThatNeitherSends) {
  Rig rig(spread(2));
  const auto calls = [](Node& node) {
    return tuttiBroadcast(node.in, node.out, kSmall, tuttiInt32, 1 - node.rank, node.comm, node.stream);
  };
  expect_disagreement(rig, calls, "broadcast", "root");
}

TEST(Disagreement, IsFoundBehindAnOlderWaitForAReceive) {
  Rig rig(spread(2));
  const auto calls = [](Node& node) {
    if (node.rank == 0) tuttiRecv(node.out + kSmall, kSmall, tuttiInt32, 1, node.comm, node.stream);
    EXPECT_OK(tuttiAllReduce(node.in, node.in, kLarge, tuttiInt32, tuttiSum, node.comm, node.stream));
    return tuttiBroadcast(node.in, node.out, kSmall, tuttiInt32, 1 - node.rank, node.comm, node.stream);
  };
  expect_disagreement(rig, calls, "broadcast", "root");
}

TEST(Disagreement, OnWhetherASendIsEmpty) {
  Rig rig(spread(2));
  const auto calls = [](Node& node) {
    return node.rank == 0 ? tuttiSend(node.in, 0, tuttiInt32, 1, node.comm, node.stream)
                          : tuttiRecv(node.out, kSmall, tuttiInt32, 0, node.comm, node.stream);
  };
  expect_disagreement(rig, calls, "0 int32", "33");
}

TEST(Disagreement, NamesTheCallByItsNumberWhichEmptyCallsAndReplaysAdvance) {
  Rig rig(spread(2));
  rig.expect_all_reduce_works(kSmall);
  for (Node& node : rig.nodes) {
    const Graph graph(node.stream, [&] { EXPECT_OK(node.all_reduce(0)); });
    graph.launch(node.stream);
    graph.launch(node.stream);
  }
  expect_disagreement(
      rig, [](Node& node) { return node.all_reduce(kLarge - node.rank); }, "all_reduce #4",
      std::to_string(kLarge - 1));
}

}  // namespace
}  // namespace tutti::test
