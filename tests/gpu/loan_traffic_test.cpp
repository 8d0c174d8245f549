// When buffers are lent, shown by the bytes that the stand-in's kernels move.
#include <gmock/gmock.h>

#include <utility>

#include "tests/gpu/loan_rig.hpp"
#include "tests/standin/control.hpp"

namespace tutti::test {
namespace {

// As a multiple of the least possible, which is to read each input and write each output once.
double traffic_of_all_reduce(Rig& rig, std::size_t count = kLoanCount) {
  const std::int64_t before = standin::chunk_bytes();
  rig.expect_all_reduce_works(count);
  return static_cast<double>(standin::chunk_bytes() - before) /
         static_cast<double>(2 * rig.ranks() * count * sizeof(int));
}

TEST(LoanTraffic, IsTheLeastPossibleByDefaultOnOneGpuAndBetweenPeers) {
  for (const std::vector<int>& devices : {std::vector{0, 0}, {0, 1, 2}, {0, 0, 1, 1}}) {
    LoanRig rig(devices, kLoanCount, "auto");
    EXPECT_EQ(traffic_of_all_reduce(rig), 1) << devices.size() << " ranks";
  }
}

// The call is captured and never run.
TEST(LoanTraffic, IsPossibleWithTheAutomaticChoiceForAHugeCall) {
  if (conformance::kSanitized) GTEST_SKIP() << "too much memory to shadow";
  const standin::ScopedMachine machine({.resident_blocks = 132, .links = {}});
  constexpr std::size_t kCount = 256 * kLoanCount;
  for (const int ranks : {2, 4, 8}) {
    LoanRig rig(std::vector<int>(ranks), kCount, "auto");
    const Graph graph(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(kCount)); });
    const char* algorithm = "";
    const char* transport = "";
    EXPECT_OK(tuttiCommLastRoute(rig[0].comm, &algorithm, &transport));
    EXPECT_TRUE(std::string(algorithm).ends_with("_shot")) << ranks << " ranks chose " << algorithm;
  }
}

TEST(LoanTraffic, IsTheSameWithFewerBlocksThanRanks) {
  const standin::ScopedMachine machine({.resident_blocks = 2, .one_queue = true, .links = {}});
  LoanRig rig({0, 0, 0, 0, 0});
  EXPECT_EQ(traffic_of_all_reduce(rig), 1);
}

TEST(LoanTraffic, IsTheSameWithMoreJobsThanFifosOnALargeGpu) {
  if (conformance::kSanitized) GTEST_SKIP() << "too many fibers";
  const standin::ScopedMachine machine({.resident_blocks = 132, .links = {}});
  constexpr std::size_t kCount = 4 * kLoanCount;
  LoanRig rig({0, 0}, kCount, "auto");
  EXPECT_EQ(traffic_of_all_reduce(rig, kCount), 1);
  rig.expect_all_reduce_works(kSmall);
  EXPECT_EQ(traffic_of_all_reduce(rig), 1);
  // Launched apart, each rank has fewer blocks than jobs.
  rig.fill(kCount, 1);
  for (Node& node : rig.nodes) EXPECT_OK(node.all_reduce(kCount));
  rig.expect_sums(kCount, 1);
}

TEST(LoanTraffic, GivesWayToStagingForOneBufferThatPeersMayNotReach) {
  const standin::ScopedMachine machine({.resident_blocks = conformance::kSanitized ? 4 : 20, .links = {}});
  constexpr std::size_t kCount = 2 * kLoanCount;
  LoanRig rig({0, 1, 2}, kCount);
  void* managed = nullptr;
  ASSERT_EQ(cudaMallocManaged(&managed, kCount * sizeof(int)), cudaSuccess);
  for (int** buffer : {&rig[1].in, &rig[2].out}) {
    int* own = std::exchange(*buffer, static_cast<int*>(managed));
    EXPECT_GT(traffic_of_all_reduce(rig, kCount), 2);
    *buffer = own;
  }
  EXPECT_EQ(traffic_of_all_reduce(rig, kCount), 1);
  EXPECT_CUDA(cudaFree(managed));
}

TEST(LoanTraffic, GivesWayToStagingForARingAndForAPairWithoutPeerAccess) {
  const standin::ScopedMachine machine({.links = {{{2, 0}, standin::Link::loses_writes}}});
  LoanRig ring({0, 1}, kLoanCount, "ring");
  EXPECT_GT(traffic_of_all_reduce(ring), 1.5);
  LoanRig apart({0, 1, 2});
  EXPECT_GT(traffic_of_all_reduce(apart), 2);
}

TEST(LoanTraffic, EndsBeforeARankThatAbortsGetsItsBuffersBack) {
  const standin::ScopedMachine machine({.slow_device = 1, .links = {}});
  const std::int64_t before = standin::chunk_bytes();
  expect_safe_abort({0, 1}, (conformance::kSanitized ? 2 : 16) * kLoanCount, [&] {
    EXPECT_TRUE(eventually([&] { return standin::chunk_bytes() > before + std::int64_t{kLoanBytes}; }));
  });
}

// Seconds are counted on the GPU's timer, which runs only while a kernel reads it.
TEST(LoanTraffic, AnAbortEndsTheKernelWithinASecondThoughAPeersGpuIsLostAndThatPeerDoesLittleIfItReturns) {
  constexpr int kTickMicroseconds = 2500;
  constexpr std::size_t kCount = (conformance::kSanitized ? 6 : 16) * kLoanCount;
  const standin::ScopedMachine machine({.tick_us = kTickMicroseconds, .links = {}});
  LoanRig rig({0, 1}, kCount, "direct", 1);
  const std::int64_t start = standin::chunk_bytes();
  standin::stall_after(1, start + 1);
  for (const int rank : {1, 0}) ASSERT_OK(rig[rank].all_reduce(kCount));
  constexpr std::int64_t kOneRanksBytes = 2 * kCount * sizeof(int);
  EXPECT_TRUE(eventually([&] { return standin::chunk_bytes() >= start + kOneRanksBytes; }));
  EXPECT_EQ(cudaStreamQuery(rig[0].stream), cudaErrorNotReady);

  EXPECT_OK(tuttiCommAbort(std::exchange(rig[0].comm, nullptr)));
  const std::uint64_t aborted = standin::ticks();
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
  EXPECT_LT((standin::ticks() - aborted) * kTickMicroseconds, 1'000'000);

  const std::int64_t released = standin::chunk_bytes();
  standin::stall_after(-1, 0);
  EXPECT_THAT(rig[1].await_failure(tuttiRemoteError), testing::HasSubstr("rank 0"));
  EXPECT_CUDA(cudaStreamSynchronize(rig[1].stream));
  constexpr std::int64_t kTileTraffic = 4 << 20;
  EXPECT_LE(standin::chunk_bytes() - released, kTileTraffic);
}

}  // namespace
}  // namespace tutti::test
