// Streams, graphs and groups, which behave alike on real GPUs and on the stand-in.
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "tests/gpu/rig.hpp"

namespace tutti::test {
namespace {

using testing::HasSubstr;

Numbers times(int factor, Numbers numbers) {
  for (int& number : numbers) number *= factor;
  return numbers;
}

// Further streams on each rank's GPU, with a buffer each.
std::list<Node> spares_for(const Rig& rig) {
  std::list<Node> spares;
  for (const Node& node : rig.nodes) spares.emplace_back(node.rank, node.device);
  return spares;
}
Node& of(std::list<Node>& spares, const Node& node) { return *std::next(spares.begin(), node.rank); }

tuttiResult_t sum_again(const Node& node, std::size_t count, cudaStream_t stream) {
  return tuttiAllReduce(node.out, node.out, count, tuttiInt32, tuttiSum, node.comm, stream);
}

TEST(Streams, ACallReturnsAtOnceAndRunsBetweenItsNeighboursOnTheStream) {
  Rig rig(spread(2));
  std::list<Node> spares = spares_for(rig);
  for (Node& spare : spares) spare.write(spare.in, input_of(spare.rank, kSmall));
  rig.fill(kSmall, 1);
  const auto copy = [](int* to, const int* from, const Node& node) {
    EXPECT_CUDA(cudaMemcpyAsync(to, from, kSmall * sizeof(int), cudaMemcpyDeviceToDevice, node.stream));
  };

  Gate gate(rig[1].stream);
  for (Node& node : rig.nodes) copy(node.in, of(spares, node).in, node);
  ASSERT_OK(rig.in_group([](Node& node) { return node.all_reduce(kSmall); }));
  for (Node& node : rig.nodes) copy(of(spares, node).out, node.out, node);
  EXPECT_EQ(cudaStreamQuery(rig[0].stream), cudaErrorNotReady);
  gate.open();

  for (Node& node : rig.nodes) EXPECT_EQ(node.read(of(spares, node).out, kSmall), sum_of(2, kSmall));
}

TEST(Streams, CallsOnDifferentStreamsKeepTheirOrder) {
  Rig rig(spread(2));
  std::list<Node> spares = spares_for(rig);
  rig.fill(kSmall);

  Gate gate(rig[0].stream);
  ASSERT_OK(rig.in_group([](Node& node) { return node.all_reduce(kSmall); }));
  ASSERT_OK(rig.in_group([&](Node& node) { return sum_again(node, kSmall, of(spares, node).stream); }));
  gate.open();

  for (Node& node : rig.nodes)
    EXPECT_EQ(of(spares, node).read(node.out, kSmall), times(2, sum_of(2, kSmall)));
}

TEST(Streams, RanksOfAGroupMayShareAGpuAndTheNullStream) {
  Rig rig({0, 0, 0});
  rig.fill(kLarge);
  ASSERT_OK(rig.in_group([](Node& node) {
    return tuttiAllReduce(node.in, node.out, kLarge, tuttiInt32, tuttiSum, node.comm, nullptr);
  }));
  EXPECT_CUDA(cudaStreamSynchronize(nullptr));
  rig.expect_sums(kLarge);
}

TEST(Streams, ThreadsMayShareAGpu) {
  Rig rig({0, 0, 0});
  rig.on_threads([](Node& node) {
    for (const std::size_t count : {kSmall, kLarge, kSmall}) node.expect_all_reduce_works(3, count);
  });
}

TEST(Streams, ProcessesMayShareAGpu) {
  on_processes(2, [](const Seat& seat) {
    Node node(seat.rank, 0);
    node.join(seat);
    for (const std::size_t count : {kSmall, kLarge}) node.expect_all_reduce_works(2, count);
    EXPECT_EQ(node.transport(), "cuda_ipc");
  });
}

// A header's tag has 8 bits, and the two protocols share each FIFO.
TEST(Streams, HundredsOfCallsOfMixedSizesNeverSeeAnEarlierOnesData) {
  Rig rig(spread(2));
  for (int round = 0; round < 270; ++round) {
    const std::size_t count = round % 50 == 7 ? 20'000 : 1 + round * 37 % 101;
    rig.fill(count, round);
    ASSERT_OK(rig.in_group([&](Node& node) { return node.all_reduce(count); }));
    rig.expect_sums(count, round);
  }
}

TEST(Streams, ASendStaysReadableAfterItsSenderIsDestroyed) {
  Rig rig(spread(2));
  rig.fill(kSmall);
  ASSERT_OK(tuttiSend(rig[0].in, kSmall, tuttiInt32, 1, rig[0].comm, rig[0].stream));
  ASSERT_OK(tuttiCommDestroy(std::exchange(rig[0].comm, nullptr)));
  ASSERT_OK(tuttiRecv(rig[1].out, kSmall, tuttiInt32, 0, rig[1].comm, rig[1].stream));
  EXPECT_EQ(rig[1].read(rig[1].out, kSmall), input_of(0, kSmall));
}

TEST(Groups, EverySendAndReceiveAdvancesHoweverManyThereAre) {
  constexpr int kMessages = 40;  // far more than a FIFO, or one launch's arguments, can hold
  Rig rig(spread(3), [](int, tuttiConfig_t& config) { config.maxCTAs = 1; });
  rig.fill(kMessages * kSmall);
  rig.on_threads([](Node& node) {
    const int previous = (node.rank + 2) % 3;
    tuttiGroupStart();
    for (int i = 0; i < kMessages; ++i)
      EXPECT_OK(
          tuttiSend(node.in + i * kSmall, kSmall, tuttiInt32, (node.rank + 1) % 3, node.comm, node.stream));
    for (int i = 0; i < kMessages; ++i)
      EXPECT_OK(tuttiRecv(node.out + i * kSmall, kSmall, tuttiInt32, previous, node.comm, node.stream));
    EXPECT_OK(tuttiGroupEnd());
    EXPECT_EQ(node.read(node.out, kMessages * kSmall), input_of(previous, kMessages * kSmall));
  });
}

TEST(Groups, CallsOfSeveralKindsAndCommunicatorsAdvanceInAnyOrderThatThePeerNeeds) {
  Rig first(spread(2));
  Rig second(spread(2));
  std::list<Node> spares = spares_for(first);
  first.fill(kLarge);
  second.fill(kLarge, 1);
  first.on_threads([&](Node& node) {
    const Node& twin = second[node.rank];
    int* received = of(spares, node).out;
    if (node.rank == 0) {
      tuttiGroupStart();
      EXPECT_OK(tuttiRecv(received, kLarge, tuttiInt32, 1, node.comm, node.stream));
      EXPECT_OK(node.all_reduce(kLarge));
      EXPECT_OK(twin.all_reduce(kLarge));
      EXPECT_OK(tuttiGroupEnd());
      EXPECT_EQ(node.read(received, kLarge), input_of(1, kLarge));
    } else {
      EXPECT_OK(twin.all_reduce(kLarge));
      EXPECT_CUDA(cudaStreamSynchronize(twin.stream));
      EXPECT_OK(node.all_reduce(kLarge));
      EXPECT_OK(tuttiSend(node.in, kLarge, tuttiInt32, 0, node.comm, node.stream));
    }
  });
  first.expect_sums(kLarge);
  second.expect_sums(kLarge, 1);
}

tuttiResult_t copy_one_by_one(const Node& node, int count) {
  tuttiGroupStart();
  for (int i = 0; i < count; ++i) {
    tuttiRecv(node.out + i, 1, tuttiInt32, node.rank, node.comm, node.stream);
    tuttiSend(node.in + i, 1, tuttiInt32, node.rank, node.comm, node.stream);
  }
  return tuttiGroupEnd();
}

TEST(Groups, ARankMaySendToItself) {
  for (const int ranks : {1, 2}) {
    Rig rig(spread(ranks));
    rig.fill(kSmall);
    EXPECT_OK(copy_one_by_one(rig[0], kSmall));
    EXPECT_EQ(rig[0].read(rig[0].out, kSmall), input_of(0, kSmall));
  }
}

TEST(Groups, ARefusedGroupLeavesTheCommunicatorUsable) {
  Rig rig(spread(2));
  const Node& node = rig[0];
  tuttiGroupStart();
  for (int i = 0; i < 4097; ++i) ASSERT_OK(node.all_reduce(1));
  EXPECT_EQ(tuttiGroupEnd(), tuttiInvalidUsage);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("4096 calls"));

  tuttiGroupStart();
  tuttiSend(node.in, 2, tuttiInt32, 0, node.comm, node.stream);
  tuttiRecv(node.out, 1, tuttiInt32, 0, node.comm, node.stream);
  EXPECT_EQ(tuttiGroupEnd(), tuttiInvalidUsage);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("rank 0 to itself"));
  rig.expect_all_reduce_works(kSmall);
}

// All ranks of the rig are on one GPU and use the first one's stream.
void sum_on_one_stream(Rig& rig, std::size_t count) {
  EXPECT_OK(rig.in_group([&](Node& node) {
    return tuttiAllReduce(node.in, node.out, count, tuttiInt32, tuttiSum, node.comm, rig[0].stream);
  }));
}

TEST(Graphs, OneRankMayReplayAnUnevenAllToAllThatAnotherCalls) {
  Rig rig(spread(2));
  const auto exchange = [](const Node& node) {
    const std::vector<std::size_t> counts{1, 1};
    EXPECT_OK(
        tuttiAlltoAllV(node.in, counts.data(), node.out, counts.data(), tuttiInt32, node.comm, node.stream));
  };
  const Graph graph(rig[0].stream, [&] { exchange(rig[0]); });
  for (int round = 0; round < 3; ++round) {
    graph.launch(rig[0].stream);
    exchange(rig[1]);
  }
  for (Node& node : rig.nodes) EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
}

TEST(Graphs, LeaveMessagesOnHostMemoryCounted) {
  Rig rig(spread(2));
  const Graph graph(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(kSmall)); });
  rig.on_threads([](Node& node) {
    const std::vector<std::size_t> sent{0, node.rank == 0 ? 1U : 0U};
    const std::vector<std::size_t> received{0, 0};
    tuttiAlltoAllV(&node.rank, sent.data(), nullptr, received.data(), tuttiInt32, node.comm, nullptr);
  });
  const tuttiResult_t first = tuttiCommDestroy(std::exchange(rig[0].comm, nullptr));
  EXPECT_NE(first + tuttiCommDestroy(std::exchange(rig[1].comm, nullptr)), tuttiSuccess);
  EXPECT_THAT(tuttiGetLastError(nullptr), testing::HasSubstr("never received"));
}

TEST(Graphs, KeepTheCountsOfAnUnevenCallAndCopyASwappedBufferAtEachReplay) {
  Rig rig(spread(2));
  std::list<Graph> graphs;
  for (Node& node : rig.nodes) {
    graphs.emplace_back(node.stream, [&] {
      const std::vector<std::size_t> counts{kSmall, 1};
      EXPECT_OK(tuttiGroupStart());
      EXPECT_OK(tuttiSend(node.in, kSmall, tuttiInt32, 1 - node.rank, node.comm, node.stream));
      EXPECT_OK(tuttiRecv(node.in, kSmall, tuttiInt32, 1 - node.rank, node.comm, node.stream));
      EXPECT_OK(tuttiGroupEnd());
      EXPECT_OK(tuttiAllGatherV(node.in, node.out, counts.data(), tuttiInt32, node.comm, node.stream));
    });
  }
  for (int round = 0; round < 2; ++round) {
    rig.fill(kSmall, round);
    graphs.front().launch(rig[0].stream);
    graphs.back().launch(rig[1].stream);
    Numbers expected = input_of(1, kSmall, round);
    expected.push_back(input_of(0, kSmall, round).front());
    for (const Node& node : rig.nodes) EXPECT_EQ(node.read(node.out, kSmall + 1), expected);
  }
}

TEST(Graphs, ReplaysSeeFreshInputAndMixWithOrdinaryCalls) {
  Rig rig({0, 0});
  for (const std::size_t count : {kSmall, kLarge}) {
    const Graph graph(rig[0].stream, [&] { sum_on_one_stream(rig, count); });
    for (int round = 1; round <= 3; ++round) {
      rig.fill(count, round);
      graph.launch(rig[0].stream);
      rig.expect_sums(count, round);
      rig.expect_all_reduce_works(5);
    }
  }
}

TEST(Graphs, OneRankMayReplayWhatAnotherCalls) {
  Rig rig(spread(2));
  const auto calls = [](const Node& node) {
    EXPECT_OK(node.all_reduce(kSmall));
    EXPECT_OK(node.all_reduce(0));
    EXPECT_OK(sum_again(node, kSmall, node.stream));
  };
  const Graph graph(rig[0].stream, [&] { calls(rig[0]); });
  for (int round = 0; round < 3; ++round) {
    rig.fill(kSmall, round);
    graph.launch(rig[0].stream);
    calls(rig[1]);
    for (Node& node : rig.nodes) EXPECT_EQ(node.read(node.out, kSmall), times(2, sum_of(2, kSmall, round)));
  }
}

TEST(Graphs, AGroupTooLargeForOneLaunchReplays) {
  Rig rig({0, 0});
  const Graph graph(rig[0].stream, [&] {
    tuttiGroupStart();
    for (std::size_t i = 0; i < kSmall; ++i) {
      tuttiSend(rig[0].in + i, 1, tuttiInt32, 1, rig[0].comm, rig[0].stream);
      tuttiRecv(rig[1].out + i, 1, tuttiInt32, 0, rig[1].comm, rig[0].stream);
    }
    EXPECT_OK(tuttiGroupEnd());
  });
  for (int round = 0; round < 2; ++round) {
    rig.fill(kSmall, round);
    graph.launch(rig[0].stream);
    EXPECT_EQ(rig[0].read(rig[1].out, kSmall), input_of(0, kSmall, round));
    EXPECT_OK(copy_one_by_one(rig[0], kSmall));  // takes the same table
  }
}

TEST(Graphs, AReplayKeepsItsPlaceAmongCallsOnOtherStreams) {
  Rig rig({0, 0});
  const Graph graph(rig[0].stream, [&] { sum_on_one_stream(rig, kSmall); });
  rig.fill(kSmall);

  Gate gate(rig[0].stream);
  graph.launch(rig[0].stream);
  ASSERT_OK(rig.in_group([&](Node& node) { return sum_again(node, kSmall, rig[1].stream); }));
  gate.open();

  EXPECT_EQ(rig[1].read(rig[1].out, kSmall), times(2, sum_of(2, kSmall)));
}

TEST(Graphs, ACallIsOneNodeAndAllTheCallsOfARankShareTwoMore) {
  Rig rig(spread(2));
  for (const std::size_t calls : {1, 16}) {
    const Graph graph(rig[0].stream, [&] {
      for (std::size_t i = 0; i < calls; ++i) EXPECT_OK(rig[0].all_reduce(256));
    });
    EXPECT_EQ(graph.nodes(), calls + 2);
  }
}

TEST(Graphs, ALaterCallWaitsForTheLastCallOfAReplay) {
  Rig rig({0, 0});
  std::atomic<bool> open = false;
  const cudaHostFn_t hold = [](void* opened) { static_cast<std::atomic<bool>*>(opened)->wait(false); };
  const Graph graph(rig[0].stream, [&] {
    sum_on_one_stream(rig, 1);
    EXPECT_CUDA(cudaLaunchHostFunc(rig[0].stream, hold, &open));
    sum_on_one_stream(rig, kSmall);
  });
  rig.fill(kSmall);
  graph.launch(rig[0].stream);
  EXPECT_OK(rig.in_group([&](Node& node) { return sum_again(node, kSmall, rig[1].stream); }));
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // a chance to overtake
  open = true;
  open.notify_all();
  EXPECT_EQ(rig[1].read(rig[1].out, kSmall), times(2, sum_of(2, kSmall)));
}

TEST(Graphs, CallsOnTwoBranchesOfACaptureKeepTheirOrder) {
  Rig rig({0, 0});
  cudaEvent_t event = nullptr;
  EXPECT_CUDA(cudaEventCreate(&event));
  const auto follow = [&](const Node& leader, const Node& follower) {
    EXPECT_CUDA(cudaEventRecord(event, leader.stream));
    EXPECT_CUDA(cudaStreamWaitEvent(follower.stream, event, 0));
  };
  const Graph graph(rig[0].stream, [&] {
    follow(rig[0], rig[1]);
    sum_on_one_stream(rig, kSmall);
    EXPECT_OK(rig.in_group([&](Node& node) { return sum_again(node, kSmall, rig[1].stream); }));
    follow(rig[1], rig[0]);
  });
  EXPECT_CUDA(cudaEventDestroy(event));
  rig.fill(kSmall);
  graph.launch(rig[0].stream);
  EXPECT_EQ(rig[0].read(rig[1].out, kSmall), times(2, sum_of(2, kSmall)));
}

TEST(Graphs, OneThatOutlivesItsCommunicatorEndsInsteadOfWaiting) {
  Rig rig(spread(2));
  const Graph graph(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(kSmall)); });
  for (Node& node : rig.nodes) ASSERT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
  graph.launch(rig[0].stream);
  graph.launch(rig[0].stream);
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));
}

TEST(Buffers, PinnedAndManagedMemoryAreStreamOrdered) {
  void* pinned = nullptr;
  void* managed = nullptr;
  Rig rig({0, 0});
  ASSERT_EQ(cudaMallocHost(&pinned, kSmall * sizeof(int)), cudaSuccess);
  ASSERT_EQ(cudaMallocManaged(&managed, kSmall * sizeof(int), cudaMemAttachGlobal), cudaSuccess);
  const std::vector buffers = {static_cast<int*>(pinned), static_cast<int*>(managed)};
  for (Node& node : rig.nodes) node.write(buffers[node.rank], input_of(node.rank, kSmall));

  Gate gate(rig[0].stream);
  EXPECT_OK(rig.in_group([&](Node& node) {
    int* buffer = buffers[node.rank];
    return tuttiAllReduce(buffer, buffer, kSmall, tuttiInt32, tuttiSum, node.comm, node.stream);
  }));
  EXPECT_EQ(Numbers(buffers[0], buffers[0] + kSmall), input_of(0, kSmall));
  gate.open();

  for (Node& node : rig.nodes) EXPECT_EQ(node.read(buffers[node.rank], kSmall), sum_of(2, kSmall));
  EXPECT_CUDA(cudaFreeHost(pinned));
  EXPECT_CUDA(cudaFree(managed));
}

TEST(Buffers, WriteCombinedMemoryWorksThoughTheGpuHasAnotherAddressForIt) {
  void* pinned = nullptr;
  Rig rig({0, 0});
  ASSERT_EQ(cudaHostAlloc(&pinned, 2 * kSmall * sizeof(int), cudaHostAllocWriteCombined), cudaSuccess);
  int* own = std::exchange(rig[0].in, static_cast<int*>(pinned) + kSmall);
  rig.expect_all_reduce_works(kSmall);
  rig[0].in = own;
  EXPECT_CUDA(cudaFreeHost(pinned));
}

TEST(Buffers, EveryPairOfAlignmentsIsCopiedExactlyAndNothingBesideIt) {
  constexpr std::size_t kInts = 2600;
  constexpr std::size_t kBytes = 10'007;
  Rig rig({0});
  const Node& node = rig[0];
  Numbers input(kInts);
  std::ranges::generate(input, [state = 1U]() mutable { return static_cast<int>(state *= 0x9e3779b1U); });
  node.write(node.in, input);
  for (std::size_t from = 0; from < 16; ++from) {
    for (std::size_t to = 0; to < 16; ++to) {
      Numbers expected(kInts, -1);
      node.write(node.out, expected);
      ASSERT_OK(tuttiBroadcast(reinterpret_cast<char*>(node.in) + from,
                               reinterpret_cast<char*>(node.out) + to, kBytes, tuttiInt8, 0, node.comm,
                               node.stream));
      std::copy_n(reinterpret_cast<char*>(input.data()) + from, kBytes,
                  reinterpret_cast<char*>(expected.data()) + to);
      ASSERT_EQ(node.read(node.out, kInts), expected) << "from byte " << from << " to byte " << to;
    }
  }
}

TEST(Buffers, AScalarInDeviceMemoryIsReadWhenTheCallRuns) {
  Rig rig({0, 0});
  int* scalar = rig[0].in + kSmall;
  std::vector<tuttiRedOp_t> operators(2);
  for (Node& node : rig.nodes)
    ASSERT_OK(
        tuttiRedOpCreatePreMulSum(&operators[node.rank], scalar, tuttiInt32, tuttiScalarDevice, node.comm));
  const Graph graph(rig[0].stream, [&] {
    EXPECT_OK(rig.in_group([&](Node& node) {
      return tuttiAllReduce(node.in, node.out, kSmall, tuttiInt32, operators[node.rank], node.comm,
                            rig[0].stream);
    }));
  });
  rig.fill(kSmall);
  for (const int factor : {3, -5}) {
    rig[0].write(scalar, {factor});
    graph.launch(rig[0].stream);
    EXPECT_EQ(rig[0].read(rig[1].out, kSmall), times(factor, sum_of(2, kSmall)));
  }
}

TEST(Buffers, ACommunicatorWithNoGpuRefusesDeviceMemory) {
  Rig rig({0}, [](int, tuttiConfig_t& config) { config.device = TUTTI_NO_DEVICE; });
  EXPECT_EQ(rig[0].all_reduce(kSmall), tuttiInvalidArgument);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("sendbuff"));
}

}  // namespace
}  // namespace tutti::test
