// What programs do around their calls, on real GPUs and on the stand-in: allocate in graphs, choose settings,
// and read stderr.
#include <gmock/gmock.h>

#include <utility>

#include "tests/gpu/rig.hpp"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Two ranks on one GPU sum their inputs into `out`, or into their own outputs, on the first one's stream.
void sum_into(Rig& rig, int* out = nullptr) {
  EXPECT_OK(rig.in_group([&](Node& node) {
    return tuttiAllReduce(node.in, out ? out + node.rank * kSmall : node.out, kSmall, tuttiInt32, tuttiSum,
                          node.comm, rig[0].stream);
  }));
}

TEST(Graphs, OneThatAllocatesMemoryTakesSeveralCalls) {
  Rig rig({0, 0});
  const Graph graph(rig[0].stream, [&] {
    void* memory = nullptr;
    EXPECT_CUDA(cudaMallocAsync(&memory, 64, rig[0].stream));
    for (int call = 0; call < 3; ++call) sum_into(rig);
    EXPECT_CUDA(cudaFreeAsync(memory, rig[0].stream));
  });
  rig.fill(kSmall);
  graph.launch(rig[0].stream);
  EXPECT_EQ(rig[0].read(rig[1].out, kSmall), sum_of(2, kSmall));
}

TEST(Graphs, MemoryThatTheGraphAllocatesIsGpuMemory) {
  Rig rig({0, 0});
  const Graph graph(rig[0].stream, [&] {
    void* memory = nullptr;
    EXPECT_CUDA(cudaMallocAsync(&memory, 2 * kSmall * sizeof(int), rig[0].stream));
    int* sums = static_cast<int*>(memory);
    sum_into(rig, sums);
    EXPECT_OK(rig.in_group([&](Node& node) {
      int* own = sums + node.rank * kSmall;
      return tuttiAllReduce(own, own, kSmall, tuttiInt32, tuttiMax, node.comm, rig[0].stream);
    }));
    EXPECT_OK(rig.in_group([&](Node& node) {
      return tuttiBroadcast(sums, node.out, kSmall, tuttiInt32, 0, node.comm, rig[0].stream);
    }));
    EXPECT_CUDA(cudaFreeAsync(memory, rig[0].stream));
  });
  for (int round = 0; round < 2; ++round) {
    rig.fill(kSmall, round);
    graph.launch(rig[0].stream);
    EXPECT_EQ(rig[0].read(rig[1].out, kSmall), sum_of(2, kSmall, round));
  }
}

TEST(Graphs, ACallOnHostMemoryIgnoresTheCaptureOfItsStream) {
  Rig rig({0, 0});
  Numbers values{3, 4};
  const Graph graph(rig[0].stream, [&] {
    EXPECT_OK(rig.in_group([&](Node& node) {
      int* own = &values[node.rank];
      return tuttiAllReduce(own, own, 1, tuttiInt32, tuttiSum, node.comm, rig[0].stream);
    }));
  });
  EXPECT_EQ(values, (Numbers{7, 7}));
  EXPECT_EQ(graph.nodes(), 0);
}

TEST(Graphs, WithoutMixingACallIsOneNodeAndThereAreNoOthers) {
  const Setting mixing("TUTTI_GRAPH_MIXING", "0");
  Rig rig({0, 0});
  const Graph graph(rig[0].stream, [&] {
    for (int call = 0; call < 3; ++call) sum_into(rig);
  });
  EXPECT_EQ(graph.nodes(), 3);
  for (int round = 1; round < 3; ++round) {
    rig.fill(kSmall, round);
    graph.launch(rig[0].stream);
    EXPECT_EQ(rig[0].read(rig[1].out, kSmall), sum_of(2, kSmall, round));
    rig.expect_all_reduce_works(kSmall);
  }
}

std::string transport_under(const char* list) {
  const Setting transport("TUTTI_TRANSPORT", list);
  Rig rig({0, 0});
  rig.expect_all_reduce_works(kLarge);
  return rig[0].transport();
}

TEST(Transports, PinnedMemoryIsUsedOnlyIfItOrCudaIpcIsAllowed) {
  EXPECT_EQ(transport_under("cuda_pinned"), "cuda_pinned");
  EXPECT_EQ(transport_under("cuda_pinned,shm,tcp"), "cuda_pinned");
  EXPECT_EQ(transport_under("cuda_p2p+cuda_pinned"), "cuda_p2p");
  EXPECT_EQ(transport_under("^cuda_pinned"), "cuda_p2p");
  for (const char* list : {"tcp", "shm,tcp", "^cuda_ipc,rdma"})
    EXPECT_EQ(transport_under(list), "tcp") << list;
}

// What stderr has when the stream has gone on after a replay that waited for a peer that had left.
TEST(Failures, AreOnStderrOnceByTheTimeThatAReplayEnds) {
  Rig rig(spread(2));
  const Graph graph(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(kSmall)); });
  testing::internal::CaptureStderr();
  EXPECT_OK(tuttiCommDestroy(std::exchange(rig[1].comm, nullptr)));
  graph.launch(rig[0].stream);
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(testing::MatchesRegex("tutti: [^\n]*\n"), HasSubstr("rank 1"), HasSubstr("left")));

  testing::internal::CaptureStderr();
  graph.launch(rig[0].stream);
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
  EXPECT_EQ(rig[0].all_reduce(kSmall), tuttiRemoteError);
  EXPECT_EQ(tuttiLastErrorWasPrinted(), 1);
  EXPECT_OK(tuttiCommDestroy(std::exchange(rig[0].comm, nullptr)));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Failures, OfAllTheRanksOfAProcessShareOneLine) {
  Rig rig(spread(3));
  testing::internal::CaptureStderr();
  EXPECT_OK(rig.in_group([](Node& node) { return node.all_reduce(kSmall + node.rank); }));
  for (const Node& node : rig.nodes) EXPECT_THAT(node.await_failure(tuttiInvalidUsage), HasSubstr("count"));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::MatchesRegex("tutti: [^\n]*count[^\n]*\n"));
}

TEST(Failures, ThatTheUserAsksForAreNotPrinted) {
  Rig aborted(spread(2));
  Rig revoked(spread(2));
  testing::internal::CaptureStderr();
  for (Rig* rig : {&aborted, &revoked}) EXPECT_OK((*rig)[0].all_reduce(kSmall));
  EXPECT_OK(tuttiCommAbort(std::exchange(aborted[0].comm, nullptr)));
  EXPECT_OK(tuttiCommRevoke(revoked[0].comm, 0));
  for (Rig* rig : {&aborted, &revoked}) EXPECT_CUDA(cudaStreamSynchronize((*rig)[0].stream));
  EXPECT_EQ(revoked[0].all_reduce(kSmall), tuttiInvalidUsage);
  EXPECT_EQ(tuttiLastErrorWasPrinted(), 0);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace tutti::test
