// Which CUDA calls the library makes, and when. Only the stand-in can count them and make them fail.
#include <cuda.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <list>
#include <optional>
#include <thread>
#include <utility>

#include "tests/gpu/rig.hpp"
#include "tests/standin/control.hpp"

namespace tutti::test {
namespace {

using standin::ScopedMachine;
using testing::AllOf;
using testing::HasSubstr;

bool nothing_is_left() {
  return eventually([] { return standin::live() == standin::Live{}; });
}

class CudaCalls : public testing::Test {
  void SetUp() override { ASSERT_TRUE(nothing_is_left()); }
  void TearDown() override { EXPECT_TRUE(nothing_is_left()); }
};

std::int64_t calls_made_by(const std::function<tuttiResult_t()>& call) {
  const std::int64_t before = standin::calls("*");
  EXPECT_OK(call());
  return standin::calls("*") - before;
}

std::int64_t frees() {
  return standin::calls("cudaFree") + standin::calls("cudaHostUnregister") + standin::calls("cuMemUnmap") +
         standin::calls("cudaIpcCloseMemHandle");
}

void destroy_all(Rig& rig) {
  for (Node& node : rig.nodes) EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
}

TEST_F(CudaCalls, APlainCallMakesEightOrTenIfItsGpuIsNotCurrent) {
  Rig rig({0, 1});
  rig.fill(kLarge);
  EXPECT_CUDA(cudaSetDevice(0));
  EXPECT_EQ(calls_made_by([&] { return rig[0].all_reduce(kLarge); }), 8);
  EXPECT_EQ(calls_made_by([&] { return rig[1].all_reduce(kLarge); }), 10);
  int device = -1;
  EXPECT_CUDA(cudaGetDevice(&device));
  EXPECT_EQ(device, 0);
  rig.expect_sums(kLarge);
}

TEST_F(CudaCalls, ACallOnHostMemoryOnlyAsksWhereItsBuffersAre) {
  Rig rig({0});
  std::jthread([&] {
    Numbers values{5, 0};
    const auto copy = [&](int* to) {
      return tuttiAllReduce(values.data(), to, 1, tuttiInt32, tuttiSum, rig[0].comm, rig[0].stream);
    };
    EXPECT_EQ(calls_made_by([&] { return copy(&values[1]); }), 2);
    EXPECT_EQ(calls_made_by([&] { return copy(values.data()); }), 1);
    EXPECT_EQ(values, (Numbers{5, 5}));
  }).join();
}

TEST_F(CudaCalls, AnotherThreadsCaptureSurvivesCallsThatAskWhetherOtherRanksAreRunning) {
  Rig first({0, 1});
  Rig second({0, 1});
  first.expect_all_reduce_works(kLarge);
  second.fill(kLarge);
  const std::int64_t queries = standin::calls("cudaEventQuery");
  const Graph graph(first[0].stream, [&] {
    std::jthread([&] {
      EXPECT_OK(second.in_group([](Node& node) { return node.all_reduce(kLarge); }));
    }).join();
  });
  EXPECT_GT(standin::calls("cudaEventQuery"), queries);
  second.expect_sums(kLarge);
}

TEST_F(CudaCalls, EveryKernelIsInTheRemoteMemorySyncDomain) {
  const std::int64_t others = standin::launches() - standin::remote_launches();
  Rig rig({0, 1});
  rig.expect_all_reduce_works(kSmall);
  EXPECT_EQ(standin::launches() - standin::remote_launches(), others);
}

TEST_F(CudaCalls, AFailedPointerQueryIsAnErrorAndNotHostMemory) {
  Rig rig({0, 1});
  for (const int nth : {1, 2}) {
    standin::fail_call("cuPointerGetAttributes", nth, CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(rig[0].all_reduce(kSmall), tuttiUnhandledCudaError);
    EXPECT_THAT(tuttiGetLastError(nullptr),
                AllOf(HasSubstr(nth == 1 ? "sendbuff" : "recvbuff"), HasSubstr("CUDA error 700")));
  }
  rig.expect_all_reduce_works(kSmall);
}

TEST_F(CudaCalls, FreedGpuMemoryIsRefused) {
  Rig rig({0, 1});
  void* memory = nullptr;
  EXPECT_CUDA(cudaMalloc(&memory, 64));
  EXPECT_CUDA(cudaFree(memory));
  EXPECT_EQ(tuttiAllReduce(memory, memory, 1, tuttiInt32, tuttiSum, rig[1].comm, rig[1].stream),
            tuttiInvalidArgument);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("neither host memory nor known to CUDA"));
  rig.expect_all_reduce_works(kSmall);
}

TEST_F(CudaCalls, ARankMayMakeACommunicatorWhileItsReceiveWaitsForThatPeer) {
  const ScopedMachine machine({.allocation_waits = false, .links = {}});
  Rig first({0, 1});
  first.fill(kSmall);
  std::list<Node> second;
  for (const int rank : {0, 1}) second.emplace_back(rank, rank);
  Seat seat{.ranks = 2};
  ASSERT_OK(tuttiGetUniqueId(&seat.id));
  ASSERT_OK(tuttiRecv(first[0].out, kSmall, tuttiInt32, 1, first[0].comm, first[0].stream));
  first.on_threads([&](Node& node) { std::next(second.begin(), node.rank)->join(seat); });
  ASSERT_OK(tuttiSend(first[1].in, kSmall, tuttiInt32, 0, first[1].comm, first[1].stream));
  EXPECT_EQ(first[0].read(first[0].out, kSmall), input_of(1, kSmall));
}

TEST_F(CudaCalls, InitFreesNothingEvenOfLinksThatFail) {
  for (const char* machine : {"0>1=corrupts_writes", "vmm=0,legacy_ipc=0"}) {
    const Setting setting("CUDA_STANDIN", machine);
    on_processes(2, [&](const Seat& seat) {
      {
        Node node(seat.rank, seat.rank);
        node.join(seat);
        EXPECT_EQ(frees(), 0) << machine;
        node.expect_all_reduce_works(2, kSmall);
        EXPECT_EQ(node.transport(), "cuda_pinned");
      }
      EXPECT_TRUE(nothing_is_left()) << machine;
    });
  }
}

TEST_F(CudaCalls, LegacyHandlesCanBeForced) {
  const Setting tuning("TUTTI_GPU_TUNING", "legacy_ipc=1");
  on_processes(2, [](const Seat& seat) {
    Node node(seat.rank, seat.rank);
    node.join(seat);
    node.expect_all_reduce_works(2, kSmall);
    EXPECT_EQ(standin::calls("cudaIpcOpenMemHandle"), 1);
    EXPECT_EQ(standin::calls("cuMemCreate"), 0);
  });
}

TEST_F(CudaCalls, CudaIpcFallsBackToPinnedMemoryUnlessThatIsExcluded) {
  const ScopedMachine machine({.peers = standin::Link::absent, .links = {}});
  {
    const Setting transport("TUTTI_TRANSPORT", "cuda_ipc,shm");
    Rig rig({0, 1});
    rig.expect_all_reduce_works(kSmall);
    EXPECT_EQ(rig[0].transport(), "cuda_pinned");
  }
  const Setting transport("TUTTI_TRANSPORT", "^cuda_pinned");
  std::vector<tuttiComm_t> comms(2);
  EXPECT_EQ(tuttiCommInitAll(comms.data(), 2, std::vector{0, 1}.data()), tuttiInvalidUsage);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("Allow cuda_pinned"));
}

// Each GPU starts first the kernel that the other starts last.
TEST_F(CudaCalls, AWaitingKernelLeavesRoomForAnotherCommunicatorsAndSoDoesAGraph) {
  for (const bool replayed : {false, true}) {
    Rig first({0, 1});
    Rig second({0, 1});
    first.fill(kLarge);
    second.fill(kLarge, 1);
    std::optional<Graph> graph;
    if (replayed) graph.emplace(first[0].stream, [&] { EXPECT_OK(first[0].all_reduce(kLarge)); });
    const std::int64_t before = standin::launched_blocks();
    if (graph) {
      graph->launch(first[0].stream);
    } else {
      EXPECT_OK(first[0].all_reduce(kLarge));
    }
    ASSERT_TRUE(eventually([&] { return standin::launched_blocks() > before; }));
    EXPECT_OK(second.in_group([](Node& node) { return node.all_reduce(kLarge); }));
    second.expect_sums(kLarge, 1);
    EXPECT_OK(first[1].all_reduce(kLarge));
    first.expect_sums(kLarge);
  }
}

TEST_F(CudaCalls, BlocksThatAnotherCommunicatorHasFinishedWithAreGrantedAgain) {
  Rig first({0, 1});
  Rig second({0, 1});
  const auto blocks_of = [](Rig& rig) {
    const std::int64_t before = standin::launched_blocks();
    rig.expect_all_reduce_works(kLarge);
    return standin::launched_blocks() - before;
  };
  // A quarter of each GPU is set aside for the other communicator.
  const int on_each_gpu = standin::machine().resident_blocks * 3 / 4;
  for (Rig* rig : {&first, &second, &first}) EXPECT_EQ(blocks_of(*rig), 2 * on_each_gpu);
  {
    const Graph graph(first[0].stream, [&] { EXPECT_OK(first[0].all_reduce(kLarge)); });
    EXPECT_EQ(blocks_of(second), standin::machine().resident_blocks / 4 + on_each_gpu);
  }
  EXPECT_TRUE(eventually([&] { return blocks_of(second) == 2 * on_each_gpu; }));
}

TEST_F(CudaCalls, TheGraphsOfManyCommunicatorsLeaveTheLastOneSeveralBlocks) {
  const ScopedMachine machine({.resident_blocks = 32, .links = {}});
  std::list<Rig> rigs;
  for (int i = 0; i < 4; ++i) rigs.emplace_back(std::vector{0, 1});
  std::list<Graph> graphs;
  Rig& last = rigs.back();
  for (Rig& rig : rigs) {
    if (&rig != &last) graphs.emplace_back(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(kLarge)); });
  }
  const std::int64_t before = standin::launched_blocks();
  last.expect_all_reduce_works(kLarge);
  EXPECT_EQ(standin::launched_blocks() - before, 4 + 20);  // GPU 1 has no graphs
}

TEST_F(CudaCalls, ACommunicatorThatIsMadeAfterAGraphGetsItsPartOfWhatIsLeft) {
  const ScopedMachine machine({.resident_blocks = 32, .links = {}});
  Rig first({0, 1});
  const Graph graph(first[0].stream, [&] { EXPECT_OK(first[0].all_reduce(kLarge)); });  // takes 24
  std::list<Rig> rigs;
  for (int i = 0; i < 3; ++i) rigs.emplace_back(std::vector{0, 1});
  const std::int64_t before = standin::launched_blocks();
  rigs.back().expect_all_reduce_works(kLarge);
  EXPECT_EQ(standin::launched_blocks() - before, 4 + 20);
}

TEST_F(CudaCalls, WithoutMixingDestroyWaitsForAReplay) {
  const Setting mixing("TUTTI_GRAPH_MIXING", "0");
  Rig rig({0, 1});
  rig.fill(kSmall);
  const Graph graph(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(kSmall)); });
  graph.launch(rig[0].stream);
  const std::jthread late_peer([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    EXPECT_OK(rig[1].all_reduce(kSmall));
  });
  EXPECT_OK(tuttiCommDestroy(std::exchange(rig[0].comm, nullptr)));
  rig.expect_sums(kSmall);
}

// Destroy gives the background thread a turn, and waits for it.
TEST_F(CudaCalls, NothingIsFreedDuringACaptureThatHoldsACallOrThatIsOnABlockingStream) {
  const ScopedMachine machine({.frees_spoil_captures = true, .links = {}});
  for (const bool blocking : {false, true}) {
    {
      Rig captured({0});
      Rig other({0});
      cudaStream_t stream = nullptr;
      EXPECT_CUDA(cudaStreamCreateWithFlags(&stream, blocking ? cudaStreamDefault : cudaStreamNonBlocking));
      const int allocations = standin::live().allocations;
      const Graph graph(stream, [&] {
        const Node& node = captured[0];
        if (!blocking) {
          EXPECT_OK(tuttiAllReduce(node.in, node.out, kSmall, tuttiInt32, tuttiSum, node.comm, stream));
        }
        destroy_all(captured);
        destroy_all(other);
        EXPECT_EQ(standin::live().allocations, allocations);
      });
      EXPECT_TRUE(eventually([&] { return standin::live().allocations < allocations; }));
      EXPECT_CUDA(cudaStreamDestroy(stream));
    }
    ASSERT_TRUE(nothing_is_left());
  }
}

// An init normally frees what has ended, even while graphs are alive.
TEST_F(CudaCalls, WithoutMixingNothingIsFreedWhileAGraphCouldBeReplayed) {
  const ScopedMachine machine({.allocation_waits = false, .links = {}});
  const Setting mixing("TUTTI_GRAPH_MIXING", "0");
  Rig rig({0, 1});
  Rig ended({0});
  Node late(0, 0);
  rig.fill(kSmall);
  const Graph graph(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(kSmall)); });
  graph.launch(rig[0].stream);
  const std::int64_t before = frees();
  destroy_all(ended);
  late.join({});
  EXPECT_EQ(frees(), before);
  EXPECT_OK(rig[1].all_reduce(kSmall));
  rig.expect_sums(kSmall);
}

TEST_F(CudaCalls, MemAllocGivesCuMemMemoryThatCanBeExportedAndThatPeersReach) {
  const ScopedMachine machine({.links = {{{2, 0}, standin::Link::absent}}});
  Rig rig({1});
  EXPECT_CUDA(cudaSetDevice(0));
  void* memory = nullptr;
  ASSERT_OK(tuttiMemAlloc(&memory, kSmall * sizeof(int)));
  CUmemGenericAllocationHandle handle = 0;
  int descriptor = -1;
  ASSERT_EQ(cuMemRetainAllocationHandle(&handle, memory), CUDA_SUCCESS);
  EXPECT_EQ(cuMemExportToShareableHandle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
            CUDA_SUCCESS);
  close(descriptor);
  EXPECT_EQ(cuMemRelease(handle), CUDA_SUCCESS);

  int* own = std::exchange(rig[0].in, static_cast<int*>(memory));
  rig.expect_all_reduce_works(kSmall);
  rig[0].in = own;
  EXPECT_OK(tuttiMemFree(memory));
  EXPECT_EQ(tuttiMemAlloc(&memory, SIZE_MAX), tuttiUnhandledCudaError);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("out of memory"));
}

TEST_F(CudaCalls, MemAllocUsesCudaMallocWhereTheDriverLacksCuMem) {
  const ScopedMachine machine({.vmm = false, .links = {}});
  EXPECT_CUDA(cudaSetDevice(0));
  const std::int64_t before = standin::calls("cudaMalloc");
  void* memory = nullptr;
  ASSERT_OK(tuttiMemAlloc(&memory, 64));
  EXPECT_EQ(standin::calls("cudaMalloc"), before + 1);
  EXPECT_OK(tuttiMemFree(memory));
}

}  // namespace
}  // namespace tutti::test
