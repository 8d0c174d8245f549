// What only the stand-in can show: other machines, faults, and what the library asks of CUDA.
#include <gmock/gmock.h>

#include <optional>
#include <thread>
#include <utility>

#include "tests/faults/child.hpp"
#include "tests/gpu/rig.hpp"
#include "tests/standin/control.hpp"

namespace tutti::test {
namespace {

using standin::Link;
using standin::ScopedMachine;
using testing::AllOf;
using testing::HasSubstr;

constexpr std::size_t kMiB = 1 << 20;

// Memory is freed in the background, so the previous test's may still be there.
bool all_freed() {
  return eventually([] { return standin::live() == standin::Live{}; });
}

class Machines : public testing::Test {
  void SetUp() override { ASSERT_TRUE(all_freed()); }
  void TearDown() override { EXPECT_TRUE(all_freed()); }
};

std::vector<std::string> transports_within_a_process(const standin::Machine& machine,
                                                     const std::vector<int>& devices) {
  const ScopedMachine scope(machine);
  std::vector<std::string> names;
  Rig rig(devices);
  for (const std::size_t count : {kSmall, kLarge}) rig.expect_all_reduce_works(count);
  for (const Node& node : rig.nodes) names.push_back(node.transport());
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  return names;
}

TEST_F(Machines, GpusOfOneProcessUsePeerAccessWhereItExists) {
  EXPECT_THAT(transports_within_a_process({}, {0, 1, 1}), testing::Each("cuda_p2p"));
  EXPECT_THAT(transports_within_a_process({.peers = Link::absent, .links = {}}, {0, 1, 1}),
              testing::ElementsAre("cuda_pinned", "cuda_p2p+cuda_pinned", "cuda_p2p+cuda_pinned"));
}

TEST_F(Machines, PeerAccessThatFailsOneWaySendsJustThatPairThroughTheHost) {
  for (const Link fault : {Link::absent, Link::loses_writes, Link::loses_reads, Link::corrupts_writes}) {
    EXPECT_THAT(transports_within_a_process({.links = {{{2, 0}, fault}}}, {0, 1, 2}),
                testing::ElementsAre("cuda_p2p+cuda_pinned", "cuda_p2p", "cuda_p2p+cuda_pinned"));
  }
}

TEST_F(Machines, ALinkThroughTheHostIsExplained) {
  const auto said = [](const standin::Machine& machine) {
    testing::internal::CaptureStderr();
    transports_within_a_process(machine, {0, 1, 2});
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(
      said({.links = {{{2, 0}, Link::corrupts_writes}}}),
      HasSubstr("rank 0 reaches the GPU of rank 2 through host memory, which is slower: test data did not"));
  EXPECT_EQ(said({.peers = Link::absent, .links = {}}), "");
  const Setting debug("TUTTI_DEBUG", "1");
  EXPECT_THAT(said({.peers = Link::absent, .links = {}}), HasSubstr("no peer access"));
}

void expect_between_processes(const char* machine, const char* transport, const char* tried,
                              bool has_slab = true) {
  const Setting setting("CUDA_STANDIN", machine);
  on_processes(2, [&](const Seat& seat) {
    {
      Node node(seat.rank, seat.rank);
      node.join(seat);
      for (const std::size_t count : {kSmall, kLarge}) node.expect_all_reduce_works(2, count);
      EXPECT_EQ(node.transport(), transport) << machine;
      EXPECT_GT(standin::calls(tried), 0) << machine;
      std::size_t bytes = 0;
      EXPECT_OK(tuttiCommGpuBytes(node.comm, &bytes));
      // Scratch alone takes under 4 MiB. A slab is kept even if its link has failed.
      EXPECT_EQ(bytes >= 4 * kMiB, has_slab) << machine << ": " << bytes;
      EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
    }
    EXPECT_TRUE(all_freed()) << machine;
  });
}

TEST_F(Machines, ProcessesFallBackFromDescriptorsToLegacyHandlesToTheHost) {
  expect_between_processes("legacy_ipc=0", "cuda_ipc", "cuMemImportFromShareableHandle");
  expect_between_processes("vmm=0", "cuda_ipc", "cudaIpcOpenMemHandle");
  expect_between_processes("vmm=0,legacy_ipc=0", "cuda_pinned", "cudaIpcGetMemHandle");
  expect_between_processes("peers=absent", "cuda_pinned", "cudaDeviceCanAccessPeer", false);
  expect_between_processes("0>1=corrupts_writes", "cuda_pinned", "cudaIpcOpenMemHandle");
}

TEST_F(Machines, OneCommunicatorMixesThreadsAndProcessesThatNumberTheGpusDifferently) {
  on_processes(2, [](const Seat& process) {
    const ScopedMachine machine({.devices = 2, .first_gpu = process.rank, .links = {}});
    std::list<Node> nodes;
    for (const int device : {0, 1}) nodes.emplace_back(2 * process.rank + device, device);
    std::list<std::jthread> threads;
    for (Node& node : nodes) {
      threads.emplace_back([&] {
        node.join({node.rank, 4, process.id});
        node.expect_all_reduce_works(4, kLarge);
        EXPECT_EQ(node.transport(), "cuda_p2p+cuda_ipc");
      });
    }
  });
}

TEST_F(Machines, LegacyMemoryIsKeptUntilThePeerHasClosedItThoughItHasForked) {
  const Setting setting("CUDA_STANDIN", "vmm=0");
  on_processes(2, [](const Seat& seat) {
    Node node(seat.rank, seat.rank);
    node.join(seat);
    tuttiComm_t side = nullptr;
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.device = TUTTI_NO_DEVICE;
    ASSERT_OK(tuttiCommSplit(node.comm, 0, 0, &side, &config));
    const auto meet = [&] {
      int token = 0;
      EXPECT_OK(tuttiAllReduce(&token, &token, 1, tuttiInt32, tuttiSum, side, nullptr));
    };
    const faults::Child data_loader(pause);
    node.write(node.in, input_of(node.rank, kSmall));
    if (seat.rank == 0) {
      const int allocations = standin::live().allocations;
      EXPECT_OK(tuttiSend(node.in, kSmall, tuttiInt32, 1, node.comm, node.stream));
      EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
      EXPECT_EQ(standin::live().allocations, allocations);
      meet();
      EXPECT_TRUE(eventually([] { return standin::live().allocations == 1; }));
    } else {
      meet();
      EXPECT_OK(tuttiRecv(node.out, kSmall, tuttiInt32, 0, node.comm, node.stream));
      EXPECT_EQ(node.read(node.out, kSmall), input_of(0, kSmall));
      EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
    }
    meet();
    EXPECT_OK(tuttiCommDestroy(side));
  });
}

TEST_F(Machines, AGroupOnOneGpuIsOneLaunchEvenWithOneQueueAndFewerBlocksThanRanks) {
  const ScopedMachine machine({.resident_blocks = 2, .one_queue = true, .links = {}});
  Rig rig({0, 0, 0, 0, 0});
  const std::int64_t launches = standin::launches();
  rig.expect_all_reduce_works(kLarge);
  EXPECT_EQ(standin::launches(), launches + 1);
}

TEST_F(Machines, ThreadsOnOneGpuShareItsResidentBlocks) {
  const ScopedMachine machine({.resident_blocks = 3, .links = {}});
  Rig rig({0, 0, 0, 1});
  rig.on_threads([](Node& node) { node.expect_all_reduce_works(4, kLarge); });
}

TEST_F(Machines, BlocksOfSeveralWarpsGiveTheSameResults) {
  const ScopedMachine machine({.resident_blocks = 2, .block_threads = 96, .links = {}});
  Rig rig({0, 1});
  for (const std::size_t count : {kSmall, std::size_t{1999}, kLarge}) rig.expect_all_reduce_works(count);
}

TEST_F(Machines, EvenTheFirstCallsNeitherSynchroniseNorAllocate) {
  Rig rig({0, 1, 1});
  const auto costs = [] {
    return std::tuple(standin::device_synchronisations(), standin::calls("cudaStreamSynchronize"),
                      standin::calls("cudaEventSynchronize"), standin::live());
  };
  const auto before = costs();
  EXPECT_OK(rig.in_group([](Node& node) { return node.all_reduce(kLarge); }));
  EXPECT_OK(rig.in_group([](Node& node) {
    tuttiSend(node.in, kSmall, tuttiInt32, (node.rank + 1) % 3, node.comm, node.stream);
    tuttiRecv(node.out, kSmall, tuttiInt32, (node.rank + 2) % 3, node.comm, node.stream);
    return tuttiGather(node.in, node.out + kSmall, kSmall, tuttiInt32, 2, node.comm, node.stream);
  }));
  EXPECT_EQ(costs(), before);
  for (const Node& node : rig.nodes) EXPECT_CUDA(cudaStreamSynchronize(node.stream));
}

TEST_F(Machines, AStreamOfAnotherGpuIsRefusedAndNothingIsLaunched) {
  Rig rig({0, 1});
  EXPECT_EQ(rig.in_group([&](Node& node) {
    return tuttiAllReduce(node.in, node.out, kSmall, tuttiInt32, tuttiSum, node.comm, rig[0].stream);
  }),
            tuttiInvalidArgument);
  EXPECT_THAT(tuttiGetLastError(nullptr),
              AllOf(HasSubstr("rank 1 uses GPU 1"), HasSubstr("belongs to GPU 0")));
  rig.expect_all_reduce_works(kSmall);
}

TEST_F(Machines, ABufferThatTheGpuCannotReachIsRefused) {
  const ScopedMachine machine({.peers = Link::absent, .links = {}});
  Rig rig({0, 1});
  EXPECT_EQ(tuttiAllReduce(rig[0].in, rig[1].out, kSmall, tuttiInt32, tuttiSum, rig[0].comm, rig[0].stream),
            tuttiInvalidArgument);
  EXPECT_THAT(tuttiGetLastError(nullptr), AllOf(HasSubstr("rank 0 uses GPU 0"), HasSubstr("on GPU 1")));
  rig.expect_all_reduce_works(kSmall);
}

TEST_F(Machines, MaxCtasCapsTheBlocksOfEachRank) {
  Rig rig({0, 1}, [](int, tuttiConfig_t& config) { config.maxCTAs = 3; });
  const std::int64_t before = standin::launched_blocks();
  rig.expect_all_reduce_works(kLarge);
  EXPECT_EQ(standin::launched_blocks() - before, 2 * 3);
}

TEST_F(Machines, AHostOnlyProgramCreatesNoContext) {
  on_processes(2, [](const Seat& seat) {
    tuttiComm_t comm = nullptr;
    int value = 1;
    ASSERT_OK(tuttiCommInitRank(&comm, seat.ranks, seat.id, seat.rank));
    EXPECT_OK(tuttiAllReduce(&value, &value, 1, tuttiInt32, tuttiSum, comm, nullptr));
    EXPECT_OK(tuttiCommDestroy(comm));
    EXPECT_FALSE(standin::context_created());
  });
}

TEST_F(Machines, ARankTouchesOnlyItsOwnGpuAndLeavesTheThreadsAsItWas) {
  on_processes(2, [](const Seat& seat) {
    Node node(seat.rank, 2 + seat.rank);
    std::jthread([&] {
      node.join(seat);
      EXPECT_OK(node.all_reduce(kSmall));
      EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr)));
      int device = -1;
      EXPECT_CUDA(cudaGetDevice(&device));
      EXPECT_EQ(device, 0);
    }).join();
    void* memory = nullptr;
    EXPECT_OK(tuttiMemAlloc(&memory, 64));
    std::jthread([&] { EXPECT_OK(tuttiMemFree(memory)); }).join();
    for (int device = 0; device < 4; ++device)
      EXPECT_EQ(standin::context_created(device), device == node.device);
  });
}

TEST_F(Machines, MemoryIsFreedWhenTheLastOfCommunicatorAndGraphGoes) {
  std::optional<Graph> graph;
  {
    Rig rig({0, 1});
    graph.emplace(rig[0].stream, [&] { EXPECT_OK(rig[0].all_reduce(kSmall)); });
  }
  EXPECT_GT(standin::live().allocations, 0);
  graph.reset();
  EXPECT_TRUE(all_freed());
}

TEST_F(Machines, AnErrorFromAnyCallAtInitEndsInAFallbackOrAnErrorAndLeaksNothing) {
  int failures = 0;
  int fallbacks = 0;
  for (const char* function :
       {"cudaMalloc", "cudaHostRegister", "cudaEventCreateWithFlags", "cudaStreamCreateWithFlags",
        "cudaMemcpyAsync", "cudaMemsetAsync", "cudaLaunchKernelExC", "cudaFuncGetAttributes",
        "cudaDeviceEnablePeerAccess"}) {
    for (int nth = 1;; nth += 2) {
      std::vector<tuttiComm_t> comms(2);
      standin::fail_call(function, nth, cudaErrorMemoryAllocation);
      const tuttiResult_t result = tuttiCommInitAll(comms.data(), 2, std::vector{0, 1}.data());
      const bool fired = standin::cancel_failures() == 0;
      if (result == tuttiSuccess) {
        for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
      } else {
        EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("CUDA error 2")) << function << ", call " << nth;
      }
      EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
      ASSERT_TRUE(all_freed()) << function << ", call " << nth;
      if (!fired) break;
      ++(result == tuttiSuccess ? fallbacks : failures);
    }
  }
  EXPECT_GT(failures, 0);
  EXPECT_GT(fallbacks, 0);
}

TEST_F(Machines, AnErrorInTheDescriptorCallsOfOneProcessMovesBothToLegacyHandles) {
  for (const char* function : {"cuMemCreate", "cuMemMap", "cuMemImportFromShareableHandle"}) {
    on_processes(2, [&](const Seat& seat) {
      {
        Node node(seat.rank, seat.rank);
        if (seat.rank == 1) standin::fail_call(function, 1, cudaErrorMemoryAllocation);
        node.join(seat);
        node.expect_all_reduce_works(2, kSmall);
        EXPECT_EQ(standin::calls("cudaIpcOpenMemHandle"), 1) << function;
      }
      EXPECT_TRUE(all_freed()) << function;
    });
  }
}

std::size_t gpu_memory_of_a_rank(int ranks) {
  const auto free_bytes = [] {
    std::size_t free = 0;
    std::size_t total = 0;
    EXPECT_CUDA(cudaSetDevice(0));
    EXPECT_CUDA(cudaMemGetInfo(&free, &total));
    return free;
  };
  std::vector<int> devices(ranks, 1);
  devices[0] = 0;
  std::vector<tuttiComm_t> comms(ranks);
  EXPECT_TRUE(all_freed());
  const std::size_t before = free_bytes();
  EXPECT_OK(tuttiCommInitAll(comms.data(), ranks, devices.data()));
  const std::size_t used = before - free_bytes();
  std::size_t told = 0;
  EXPECT_OK(tuttiCommGpuBytes(comms[0], &told));
  EXPECT_THAT(told, AllOf(testing::Le(used), testing::Gt(used - std::min(used, kMiB / 16))))
      << "but for rounding";
  for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
  return used;
}

TEST_F(Machines, GpuMemoryStaysWithinItsBoundsOnALargeGpu) {
  const ScopedMachine machine({.resident_blocks = 7 * 24, .block_threads = 512, .links = {}});
  EXPECT_THAT(gpu_memory_of_a_rank(1), AllOf(testing::Gt(0), testing::Lt(kMiB / 16)));
  EXPECT_LT(gpu_memory_of_a_rank(2), 32 * kMiB);
  EXPECT_LT(gpu_memory_of_a_rank(8), 64 * kMiB);
}

TEST_F(Machines, MoreRanksThanTheLimitAreRefusedAtInit) {
  std::vector<tuttiComm_t> comms(385);
  EXPECT_EQ(tuttiCommInitAll(comms.data(), 385, std::vector<int>(385).data()), tuttiInvalidUsage);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("384 ranks at most"));
}

}  // namespace
}  // namespace tutti::test
