// What real CUDA does. These run on the stand-in and, as cuda_behaviour_gpu, on a GPU: a test that fails
// only there is a fault in the stand-in.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "include/tutti/detail/os/readable.hpp"
#include "tests/standin/control.hpp"
#include "tests/standin/fixture.hpp"

// CUDA 13 gave its functions on a graph's edges one more parameter.
#if CUDART_VERSION >= 13000
#define NO_EDGE_DATA nullptr,
#else
#define NO_EDGE_DATA
#endif

namespace fixture {
namespace {

class Cuda : public testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
#ifdef __CUDACC__
    if (error != cudaSuccess) GTEST_SKIP() << "no GPU: " << cudaGetErrorString(error);
#endif
    CUDA_OK(error);
    CUDA_OK(cudaSetDevice(0));
    cudaGetLastError();
    load(store, add, wait_for);
    word = device_words();
    stream = new_stream();
  }

  template <class Record>
  cudaGraphExec_t capture(const Record& record) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    record();
    CUDA_OK(cudaStreamEndCapture(stream, &graph));
    CUDA_OK(cudaGraphInstantiate(&executable, graph, 0));
    CUDA_OK(cudaGraphDestroy(graph));
    return executable;
  }

  cudaError_t end_capture() {
    cudaGraph_t graph = nullptr;
    const cudaError_t error = cudaStreamEndCapture(stream, &graph);
    if (graph) cudaGraphDestroy(graph);
    return error;
  }

  Word result() {
    CUDA_OK(cudaStreamSynchronize(stream));
    return fetch(word);
  }

  Word* word = nullptr;
  cudaStream_t stream = nullptr;
};

cudaError_t allocate_on_another_thread(cudaStreamCaptureMode mode) {
  return std::async(std::launch::async,
                    [&] {
                      void* memory = nullptr;
                      CUDA_OK(cudaThreadExchangeStreamCaptureMode(&mode));
                      return cudaMalloc(&memory, 8);
                    })
      .get();
}

struct Tally {
  Word parts[32];  // NOLINT(modernize-avoid-c-arrays): std::array's members are host functions
};

TUTTI_KERNEL(vote_and_sum, 32, Words, words) {
  const int me = device::thread_index();
  device::shared<Tally>().parts[me] = me * (device::block_index() + 1);
  const bool any = device::barrier_or(me == 7);
  const bool all = device::barrier_and(me != 7);
  if (me != 0) return;
  Word sum = 0;
  for (int i = 0; i < device::thread_count(); ++i) sum += device::shared<Tally>().parts[i];
  device::store16(words.to + 2 * device::block_index(), {sum, (any ? 10U : 0U) + (all ? 1U : 0U)});
}

TEST_F(Cuda, EachBlockHasItsOwnSharedMemoryAndVotes) {
  Word* sums = device_words(6);
  CUDA_OK(launch(vote_and_sum, {sums}, nullptr, 3, 32));
  std::vector<Word> got(6);
  CUDA_OK(cudaMemcpy(got.data(), sums, 6 * sizeof(Word), cudaMemcpyDeviceToHost));
  EXPECT_EQ(got, (std::vector<Word>{496, 10, 992, 10, 1488, 10}));
}

TEST_F(Cuda, TheLastErrorOutlivesLaterSuccessAndBelongsToOneThread) {
  EXPECT_EQ(cudaSetDevice(99), cudaErrorInvalidDevice);
  CUDA_OK(cudaSetDevice(0));
  std::thread([] { CUDA_OK(cudaGetLastError()); }).join();
  EXPECT_EQ(cudaPeekAtLastError(), cudaErrorInvalidDevice);
  EXPECT_STREQ(cudaGetErrorName(cudaGetLastError()), "cudaErrorInvalidDevice");
  CUDA_OK(cudaGetLastError());
}

TEST_F(Cuda, ANewThreadHasNoContextUntilItSetsADevice) {
  std::thread([get_context = DRIVER(cuCtxGetCurrent), get_device = DRIVER(cuCtxGetDevice)] {
    CUcontext context = nullptr;
    CUdevice current = -1;
    CUDA_OK(get_context(&context));
    EXPECT_EQ(context, nullptr);
    EXPECT_EQ(get_device(&current), CUDA_ERROR_INVALID_CONTEXT);
    CUDA_OK(cudaSetDevice(0));
    CUDA_OK(get_device(&current));
    EXPECT_EQ(current, 0);
  }).join();
}

TEST_F(Cuda, PointersAreClassified) {
  const auto type_of = [](const void* pointer) {
    cudaPointerAttributes attributes{};
    CUDA_OK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type;
  };
  void* managed = nullptr;
  CUDA_OK(cudaMallocManaged(&managed, 8));
  std::vector<char> ordinary(4096);
  EXPECT_EQ(type_of(device_words(4) + 3), cudaMemoryTypeDevice);
  EXPECT_EQ(type_of(pinned_word()), cudaMemoryTypeHost);
  EXPECT_EQ(type_of(managed), cudaMemoryTypeManaged);
  EXPECT_EQ(type_of(ordinary.data()), cudaMemoryTypeUnregistered);
  CUDA_OK(cudaHostRegister(ordinary.data(), ordinary.size(), cudaHostRegisterDefault));
  EXPECT_EQ(cudaHostRegister(ordinary.data(), 8, cudaHostRegisterDefault),
            cudaErrorHostMemoryAlreadyRegistered);
  EXPECT_EQ(type_of(ordinary.data()), cudaMemoryTypeHost);
  CUDA_OK(cudaHostUnregister(ordinary.data()));

  const auto driver_type_of = [](const void* pointer) {
    unsigned type = 99;
    void* data = &type;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    CUDA_OK(DRIVER(cuPointerGetAttributes)(1, &attribute, &data, reinterpret_cast<CUdeviceptr>(pointer)));
    return type;
  };
  EXPECT_EQ(driver_type_of(ordinary.data()), 0U);
  EXPECT_EQ(driver_type_of(managed), CU_MEMORYTYPE_DEVICE);
  EXPECT_EQ(driver_type_of(pinned_word()), CU_MEMORYTYPE_HOST);
}

TEST_F(Cuda, WhatCudaMallocGivesIsFitForLegacyIpcAndPinnedMemoryIsNot) {
  const auto is_fit = [](const void* pointer) {
    unsigned fit = 0;
    void* data = &fit;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
    CUDA_OK(DRIVER(cuPointerGetAttributes)(1, &attribute, &data, reinterpret_cast<CUdeviceptr>(pointer)));
    return fit != 0;
  };
  EXPECT_TRUE(is_fit(device_words(4) + 3));
  EXPECT_FALSE(is_fit(pinned_word()));
}

TEST_F(Cuda, AnInnerPointerNamesItsAllocationByStartAndByAnIdThatIsNotReused) {
  const auto attribute_of = [](const void* pointer, CUpointer_attribute attribute) {
    std::uint64_t value = 0;
    void* data = &value;
    CUDA_OK(DRIVER(cuPointerGetAttributes)(1, &attribute, &data, reinterpret_cast<CUdeviceptr>(pointer)));
    return value;
  };
  Word* words = device_words(4);
  const std::uint64_t id = attribute_of(words, CU_POINTER_ATTRIBUTE_BUFFER_ID);
  EXPECT_EQ(attribute_of(words + 3, CU_POINTER_ATTRIBUTE_BUFFER_ID), id);
  EXPECT_EQ(attribute_of(words + 3, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR),
            reinterpret_cast<CUdeviceptr>(words));
  CUDA_OK(cudaFree(words));
  EXPECT_NE(attribute_of(device_words(4), CU_POINTER_ATTRIBUTE_BUFFER_ID), id);
}

TEST_F(Cuda, OnlyTheStartOfAnAllocationCanBeFreedAndOnlyOnce) {
  Word* words = device_words(2);
  EXPECT_EQ(cudaFree(words + 1), cudaErrorInvalidValue);
  CUDA_OK(cudaFree(words));
  EXPECT_EQ(cudaFree(words), cudaErrorInvalidValue);
}

TEST_F(Cuda, ALargeFillChangesExactlyItsRange) {
  std::vector<unsigned char> expected(1 << 20, 7);
  auto* bytes = reinterpret_cast<unsigned char*>(device_words(expected.size() / sizeof(Word)));
  CUDA_OK(cudaMemcpy(bytes, expected.data(), expected.size(), cudaMemcpyHostToDevice));
  CUDA_OK(cudaMemset(bytes + 13, 0, 700001));
  std::fill_n(expected.begin() + 13, 700001, 0);
  std::vector<unsigned char> got(expected.size());
  CUDA_OK(cudaMemcpy(got.data(), bytes, got.size(), cudaMemcpyDeviceToHost));
  EXPECT_TRUE(got == expected);
}

TEST_F(Cuda, AnEventOrdersTwoStreamsAndNotReadyIsNoError) {
  cudaStream_t first = new_stream();
  cudaEvent_t event = new_event();
  Gate gate(first);
  CUDA_OK(launch(store, {word, nullptr, 5}, first));
  CUDA_OK(cudaEventRecord(event, first));
  CUDA_OK(cudaStreamWaitEvent(stream, event));
  CUDA_OK(launch(add, {word, word, 1}, stream));
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  CUDA_OK(cudaGetLastError());
  gate.open();
  EXPECT_EQ(result(), 6U);
}

TEST_F(Cuda, TheNullStreamIsOrderedWithBlockingStreamsOnly) {
  for (cudaStream_t blocking : {new_stream(cudaStreamDefault), cudaStreamPerThread}) {
    Gate gate(blocking);
    CUDA_OK(launch(store, {word, nullptr, 5}, blocking));
    CUDA_OK(launch(add, {word, word, 1}, nullptr));
    CUDA_OK(launch(add, {word, word, 1}, blocking));
    EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
    gate.open();
    EXPECT_EQ(fetch(word), 7U);
  }
  const Gate gate(stream);
  EXPECT_EQ(fetch(word), 7U);
}

TEST_F(Cuda, AHostFunctionRunsInStreamOrder) {
  Word* seen = pinned_word();
  CUDA_OK(launch(store, {seen, nullptr, 4}, stream));
  CUDA_OK(cudaLaunchHostFunc(
      stream, [](void* value) { *static_cast<Word*>(value) *= 10; }, seen));
  CUDA_OK(launch(add, {word, seen, 2}, stream));
  EXPECT_EQ(result(), 42U);
}

TEST_F(Cuda, ACapturedKernelRunsOnlyOnReplayWithItsFirstArguments) {
  cudaGraphExec_t graph = capture([&] { CUDA_OK(launch(add, {word, word, 3}, stream)); });
  EXPECT_EQ(result(), 0U);
  for (int i = 0; i < 4; ++i) CUDA_OK(cudaGraphLaunch(graph, stream));
  CUDA_OK(cudaGraphExecDestroy(graph));
  EXPECT_EQ(result(), 12U);
}

TEST_F(Cuda, EventsDrawAnotherStreamIntoACaptureAndBack) {
  cudaStream_t side = new_stream();
  cudaEvent_t event = new_event();
  cudaGraphExec_t graph = capture([&] {
    CUDA_OK(launch(store, {word, nullptr, 1}, stream));
    CUDA_OK(cudaEventRecord(event, stream));
    CUDA_OK(cudaStreamWaitEvent(side, event));
    CUDA_OK(launch(add, {word, word, 10}, side));
    CUDA_OK(cudaEventRecord(event, side));
    CUDA_OK(cudaStreamWaitEvent(stream, event));
    CUDA_OK(launch(add, {word, word, 100}, stream));
  });
  CUDA_OK(cudaGraphLaunch(graph, stream));
  EXPECT_EQ(result(), 111U);

  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CUDA_OK(cudaEventRecord(event, stream));
  CUDA_OK(cudaStreamWaitEvent(side, event));
  CUDA_OK(launch(store, {word}, side));
  EXPECT_EQ(end_capture(), cudaErrorStreamCaptureUnjoined);
}

TEST_F(Cuda, ExternalEventNodesOrderAGraphWithWorkOutsideIt) {
  cudaStream_t side = new_stream();
  cudaEvent_t before = new_event();
  cudaEvent_t after = new_event();
  cudaGraphExec_t graph = capture([&] {
    CUDA_OK(cudaStreamWaitEvent(stream, before, cudaEventWaitExternal));
    CUDA_OK(launch(add, {word, word, 1}, stream));
    CUDA_OK(cudaEventRecordWithFlags(after, stream, cudaEventRecordExternal));
  });
  CUDA_OK(cudaGraphLaunch(graph, stream));  // a first launch may upload the graph and wait
  Gate gate(side);
  CUDA_OK(launch(store, {word, nullptr, 5}, side));
  CUDA_OK(cudaEventRecord(before, side));
  CUDA_OK(cudaGraphLaunch(graph, stream));
  EXPECT_EQ(cudaEventQuery(after), cudaErrorNotReady);
  gate.open();
  CUDA_OK(cudaEventSynchronize(after));
  EXPECT_EQ(fetch(word), 6U);
}

TEST_F(Cuda, AForbiddenCallSpoilsACapture) {
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
  cudaStreamCaptureStatus status{};
  CUDA_OK(cudaStreamIsCapturing(stream, &status));
  EXPECT_EQ(status, cudaStreamCaptureStatusInvalidated);
  EXPECT_EQ(launch(store, {word}, stream), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(end_capture(), cudaErrorStreamCaptureInvalidated);

  cudaEvent_t event = new_event();
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  CUDA_OK(cudaEventRecord(event, stream));
  EXPECT_EQ(cudaEventQuery(event), cudaErrorCapturedEvent);
  EXPECT_EQ(end_capture(), cudaErrorStreamCaptureInvalidated);
}

TEST_F(Cuda, TheNullStreamIsUnusableWhileABlockingStreamCaptures) {
  EXPECT_EQ(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureUnsupported);
  stream = new_stream(cudaStreamDefault);
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  EXPECT_EQ(launch(store, {word}, nullptr), cudaErrorStreamCaptureImplicit);
  EXPECT_EQ(end_capture(), cudaErrorStreamCaptureInvalidated);
}

TEST_F(Cuda, CaptureModesDecideWhoMayAllocate) {
  void* memory = nullptr;
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CUDA_OK(allocate_on_another_thread(cudaStreamCaptureModeRelaxed));
  CUDA_OK(allocate_on_another_thread(cudaStreamCaptureModeThreadLocal));
  EXPECT_EQ(allocate_on_another_thread(cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(end_capture(), cudaErrorStreamCaptureInvalidated);

  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  CUDA_OK(allocate_on_another_thread(cudaStreamCaptureModeGlobal));
  EXPECT_EQ(cudaMalloc(&memory, 8), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(end_capture(), cudaErrorStreamCaptureInvalidated);

  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  CUDA_OK(cudaMalloc(&memory, 8));
  CUDA_OK(end_capture());
}

TEST_F(Cuda, AUserObjectLivesAsLongAsAGraphThatHoldsIt) {
  auto* destroyed = new std::promise<void>;
  const std::future<void> gone = destroyed->get_future();
  cudaGraphExec_t executable = capture([&] {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    cudaUserObject_t object = nullptr;
    const auto destroy = [](void* promise) {
      std::unique_ptr<std::promise<void>>(static_cast<std::promise<void>*>(promise))->set_value();
    };
    CUDA_OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
    CUDA_OK(cudaUserObjectCreate(&object, destroyed, destroy, 1, cudaUserObjectNoDestructorSync));
    CUDA_OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    CUDA_OK(launch(store, {word}, stream));
  });
  CUDA_OK(cudaGraphLaunch(executable, stream));
  CUDA_OK(cudaStreamSynchronize(stream));
  EXPECT_EQ(gone.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  CUDA_OK(cudaGraphExecDestroy(executable));
  gone.wait();
}

TEST_F(Cuda, AKernelMayAskForTheRemoteMemorySyncDomainOnAnyGpuAndInAGraph) {
  const auto add_one = [&] {
    CUDA_OK(launch_in_domain(cudaLaunchMemSyncDomainRemote, {word, word, 1}, stream));
  };
  add_one();
  CUDA_OK(cudaGraphLaunch(capture(add_one), stream));
  EXPECT_EQ(result(), 2U);
}

TEST_F(Cuda, AGraphThatAllocatesTakesNewEdgesButGivesNoneUp) {
  cudaEvent_t event = new_event();
  for (const bool allocates : {false, true}) {
    CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    void* memory = nullptr;
    if (allocates) {
      CUDA_OK(cudaMallocAsync(&memory, 8, stream));
      CUDA_OK(cudaFreeAsync(memory, stream));
    }
    cudaGraph_t graph = nullptr;
    std::array<cudaGraphNode_t, 2> kernels{};
    for (cudaGraphNode_t& kernel : kernels) {
      CUDA_OK(launch(store, {word}, stream));
      cudaStreamCaptureStatus status{};
      const cudaGraphNode_t* ends = nullptr;
      std::size_t count = 0;
      CUDA_OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &ends, NO_EDGE_DATA & count));
      ASSERT_EQ(count, 1U);
      kernel = *ends;
    }
    cudaGraphNode_t record = nullptr;
    CUDA_OK(cudaGraphAddEventRecordNode(&record, graph, kernels.data(), 1, event));
    CUDA_OK(cudaGraphAddDependencies(graph, &kernels[1], &record, NO_EDGE_DATA 1));
    CUDA_OK(cudaStreamEndCapture(stream, &graph));
    EXPECT_EQ(cudaGraphRemoveDependencies(graph, kernels.data(), &record, NO_EDGE_DATA 1) != cudaSuccess,
              allocates);
    CUDA_OK(cudaGraphDestroy(graph));
  }
}

// The memory's type and GPU, by the query that tells Tutti which path a call takes.
std::pair<unsigned, int> locate(decltype(&cuPointerGetAttributes) query, const void* pointer) {
  std::pair<unsigned, int> found{99, 99};
  unsigned managed = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 3> places{&found.first, &managed, &found.second};
  CUDA_OK(query(3, attributes.data(), places.data(), reinterpret_cast<CUdeviceptr>(pointer)));
  return found;
}

TEST_F(Cuda, WhatACaptureAllocatesIsKnownAsGpuMemoryOrElseTheCpuCannotReadIt) {
  const auto query = DRIVER(cuPointerGetAttributes);
  cudaGraphExec_t graph = capture([&] {
    void* memory = nullptr;
    CUDA_OK(cudaMallocAsync(&memory, sizeof(Word), stream));
    const unsigned type = locate(query, memory).first;
    RecordProperty("memory_type", static_cast<int>(type));
    EXPECT_TRUE(type == CU_MEMORYTYPE_DEVICE || (type == 0 && !tutti::cpu_can_read(memory))) << type;
    CUDA_OK(launch(store, {static_cast<Word*>(memory), nullptr, 5}, stream));
    CUDA_OK(launch(add, {word, static_cast<Word*>(memory), 1}, stream));
    CUDA_OK(cudaFreeAsync(memory, stream));
  });
  CUDA_OK(cudaGraphLaunch(graph, stream));
  EXPECT_EQ(result(), 6U);
  CUDA_OK(cudaGraphExecDestroy(graph));
}

TEST_F(Cuda, AThreadWithNoContextCanAskWhereMemoryIsAndGetsNoContext) {
  std::thread([&, query = DRIVER(cuPointerGetAttributes), get_context = DRIVER(cuCtxGetCurrent),
               pinned = pinned_word()] {
    CUcontext context = nullptr;
    EXPECT_EQ(locate(query, word), (std::pair<unsigned, int>(CU_MEMORYTYPE_DEVICE, 0)));
    EXPECT_EQ(locate(query, pinned).first, CU_MEMORYTYPE_HOST);
    EXPECT_EQ(locate(query, static_cast<void*>(&context)).first, 0U);
    CUDA_OK(get_context(&context));
    EXPECT_EQ(context, nullptr);
  }).join();
}

TEST_F(Cuda, TheRuntimeLaunchesInAContextThatTheDriverMadeCurrent) {
  CUcontext context = nullptr;
  CUDA_OK(DRIVER(cuCtxGetCurrent)(&context));
  std::thread([&, set_context = DRIVER(cuCtxSetCurrent)] {
    CUDA_OK(set_context(context));
    CUDA_OK(launch(store, {word, nullptr, 3}, stream));
    CUDA_OK(set_context(nullptr));
  }).join();
  EXPECT_EQ(result(), 3U);
}

TEST_F(Cuda, UnregisteringWaitsForARunningKernel) {
  std::vector<char> ordinary(4096);
  CUDA_OK(cudaHostRegister(ordinary.data(), ordinary.size(), cudaHostRegisterPortable));
  Gate gate(stream);
  auto unregistered = std::async(std::launch::async, cudaHostUnregister, ordinary.data());
  EXPECT_EQ(unregistered.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  gate.open();
  CUDA_OK(unregistered.get());
}

// CUDA does not promise this, so the stand-in does it only on request. An init beside a waiting kernel needs
// it.
TEST_F(Cuda, AllocatingPinningAndMappingNeedNotWaitForARunningKernel) {
#ifndef __CUDACC__
  const tutti::standin::ScopedMachine machine({.allocation_waits = false, .links = {}});
#endif
  std::vector<char> ordinary(4096);
  {
    Gate gate(stream);
    auto allocated = std::async(std::launch::async, [&] {
      void* memory = nullptr;
      CUDA_OK(cudaMalloc(&memory, 8 * slab_bytes));
      CUDA_OK(cudaHostRegister(ordinary.data(), ordinary.size(), cudaHostRegisterPortable));
      map_slab(create_slab(0), 0);
    });
    EXPECT_EQ(allocated.wait_for(std::chrono::seconds(10)), std::future_status::ready);
    gate.open();
  }
  CUDA_OK(cudaHostUnregister(ordinary.data()));
}

TEST_F(Cuda, AStreamThatJoinsACaptureAndGetsNoWorkTellsAnyThreadWhenItHasEnded) {
  cudaEvent_t event = new_event();
  cudaStream_t member = nullptr;
  const auto status_of_member = [&] {
    cudaStreamCaptureStatus status{};
    std::thread([&] { CUDA_OK(cudaStreamIsCapturing(member, &status)); }).join();
    return status;
  };
  capture([&] {
    member = new_stream();
    CUDA_OK(launch(store, {word}, stream));
    CUDA_OK(cudaEventRecord(event, stream));
    CUDA_OK(cudaStreamWaitEvent(member, event));
    CUDA_OK(launch(store, {word}, stream));
    EXPECT_EQ(status_of_member(), cudaStreamCaptureStatusActive);
  });
  EXPECT_EQ(status_of_member(), cudaStreamCaptureStatusNone);
}

TEST_F(Cuda, AskingTheNullStreamRevealsABlockingStreamsCaptureAndDoesNotSpoilIt) {
  stream = new_stream(cudaStreamDefault);
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  cudaStreamCaptureStatus status{};
  EXPECT_EQ(std::async(std::launch::async, cudaStreamIsCapturing, cudaStreamLegacy, &status).get(),
            cudaErrorStreamCaptureImplicit);
  CUDA_OK(end_capture());
}

// Tutti relies on this for the captures that it cannot know of.
TEST_F(Cuda, ARelaxedThreadsFreeLeavesACaptureIntact) {
  Word* spare = device_words(slab_bytes);
  cudaGraphExec_t graph = capture([&] {
    CUDA_OK(launch(add, {word, word, 1}, stream));
    std::thread([&] {
      cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
      CUDA_OK(cudaThreadExchangeStreamCaptureMode(&mode));
      CUDA_OK(cudaFree(spare));
    }).join();
    CUDA_OK(launch(add, {word, word, 1}, stream));
  });
  CUDA_OK(cudaGraphLaunch(graph, stream));
  EXPECT_EQ(result(), 2U);
}

TEST_F(Cuda, AnExitHandlerThatIsRegisteredAfterCudasStartCanStillEndAKernel) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_a_kernel_waiting = [&] {
    static Gate* const gate = new Gate(stream);
    static cudaStream_t held = stream;
    std::atexit([] {
      gate->open();
      if (cudaStreamSynchronize(held) != cudaSuccess) _exit(1);
    });
    std::exit(7);
  };
  EXPECT_EXIT(exit_with_a_kernel_waiting(), testing::ExitedWithCode(7), "");
}

TEST_F(Cuda, AForkedChildCannotUseCuda) {
  const pid_t child = fork();
  if (child == 0) _exit(cudaMemset(word, 0, 8) == cudaErrorInitializationError ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// The tests below start this program again, to run one of the importers with a handle on its standard input.
void run_importer(const std::string& name, int input) {
  const std::string filter = "--gtest_filter=Cuda.DISABLED_" + name;
  const pid_t child = fork();
  if (child == 0) {
    dup2(input, STDIN_FILENO);
    execl("/proc/self/exe", "importer", filter.c_str(), "--gtest_also_run_disabled_tests", "--gtest_brief=1",
          nullptr);
    _exit(127);
  }
  close(input);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Cuda, DISABLED_ImportIpc) {
  cudaIpcMemHandle_t handle{};
  ASSERT_EQ(::read(STDIN_FILENO, &handle, sizeof handle), static_cast<ssize_t>(sizeof handle));
  void* first = nullptr;
  void* second = nullptr;
  CUDA_OK(cudaIpcOpenMemHandle(&first, handle, cudaIpcMemLazyEnablePeerAccess));
  CUDA_OK(cudaIpcOpenMemHandle(&second, handle, cudaIpcMemLazyEnablePeerAccess));
  EXPECT_EQ(first, second);
  CUDA_OK(cudaIpcCloseMemHandle(first));
  CUDA_OK(launch(store, {static_cast<Word*>(second), nullptr, 77}));
  CUDA_OK(cudaDeviceSynchronize());
  CUDA_OK(cudaIpcCloseMemHandle(second));
}

TEST_F(Cuda, AnIpcHandleOpensOnlyInAnotherProcess) {
  Word* slab = device_words(slab_bytes / sizeof(Word));
  cudaIpcMemHandle_t handle{};
  CUDA_OK(cudaIpcGetMemHandle(&handle, slab));
  void* again = nullptr;
  EXPECT_NE(cudaIpcOpenMemHandle(&again, handle, cudaIpcMemLazyEnablePeerAccess), cudaSuccess);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_EQ(write(ends[1], &handle, sizeof handle), static_cast<ssize_t>(sizeof handle));
  close(ends[1]);
  run_importer("ImportIpc", ends[0]);
  EXPECT_EQ(fetch(slab), 77U);
}

TEST_F(Cuda, DISABLED_ImportVmm) {
  CUmemGenericAllocationHandle handle = 0;
  void* descriptor =
      reinterpret_cast<void*>(dup(STDIN_FILENO));  // NOLINT(performance-no-int-to-ptr): the API's way
  CUDA_OK(
      DRIVER(cuMemImportFromShareableHandle)(&handle, descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  Word* slab = map_slab(handle, 0);
  CUDA_OK(launch(add, {slab, slab, 1}));
  CUDA_OK(cudaDeviceSynchronize());
}

TEST_F(Cuda, VmmMemoryTravelsAsADescriptorAndOutlivesItsHandle) {
  const CUmemGenericAllocationHandle handle = create_slab(0);
  Word* slab = map_slab(handle, 0);
  int descriptor = -1;
  CUDA_OK(
      DRIVER(cuMemExportToShareableHandle)(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  CUDA_OK(DRIVER(cuMemRelease)(handle));
  CUDA_OK(launch(store, {slab, nullptr, 41}));
  CUDA_OK(cudaDeviceSynchronize());
  run_importer("ImportVmm", descriptor);
  EXPECT_EQ(fetch(slab), 42U);
  cudaIpcMemHandle_t legacy{};
  EXPECT_NE(cudaIpcGetMemHandle(&legacy, slab), cudaSuccess);
}

TEST_F(Cuda, PeerAccessIsEnabledOnceAndStreamsBelongToOneDevice) {
  int can = 0;
  if (cudaDeviceCanAccessPeer(&can, 1, 0) != cudaSuccess || can == 0)
    GTEST_SKIP() << "needs two GPUs with peer access";
  CUDA_OK(cudaSetDevice(1));
  EXPECT_EQ(launch(store, {word}, stream), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaEventRecord(new_event(), stream), cudaErrorInvalidResourceHandle);
  CUDA_OK(cudaDeviceEnablePeerAccess(0, 0));
  EXPECT_EQ(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);
  CUDA_OK(launch(store, {word, nullptr, 9}));
  Word* copy = device_words();
  CUDA_OK(cudaMemcpyPeer(copy, 1, word, 0, sizeof(Word)));
  EXPECT_EQ(fetch(copy), 9U);
  CUDA_OK(cudaDeviceDisablePeerAccess(0));
}

}  // namespace
}  // namespace fixture
