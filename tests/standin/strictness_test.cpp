// Each of the stand-in's strict rules fires, and each control works.
#include <dlfcn.h>

#include <algorithm>
#include <functional>
#include <set>
#include <thread>
#include <vector>

#include "tests/standin/control.hpp"
#include "tests/standin/fixture.hpp"

namespace standin = tutti::standin;
using standin::Link;
using standin::Machine;

namespace fixture {
namespace {

constexpr Word poison = 0xA5A5A5A5A5A5A5A5;

// Death tests start the program afresh and replay the test up to the statement.
class Standin : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  void TearDown() override { cudaSetDevice(0); }

  template <class Change>
  static void change(const Change& apply) {
    Machine wanted = standin::machine();
    apply(wanted);
    standin::configure(wanted);
  }

  standin::ScopedMachine defaults{Machine{}};
};

template <class Kernel>
void run(Kernel* kernel, Words words, int blocks = 1, int threads = 1) {
  CUDA_OK(launch(kernel, words, nullptr, blocks, threads));
  CUDA_OK(cudaDeviceSynchronize());
}

TUTTI_KERNEL(skip_accessor, 32, Words, words) { *words.to = 1; }
TUTTI_KERNEL(store_data, 32, Words, words) { device::store16(words.to, {words.value, words.value}); }
TUTTI_KERNEL(read_shared, 32, Words, words) { *device::global(words.to) = device::shared<Word>(); }

TEST_F(Standin, DeviceMemoryFaultsWithoutTheAccessor) {
  Word* word = device_words();
  EXPECT_DEATH(*static_cast<volatile Word*>(word) = 1, "");
  EXPECT_DEATH(run(skip_accessor, {word}), "");
}

TEST_F(Standin, TheAccessorRefusesBadPointers) {
  Word* words = device_words(3);
  Word ordinary = 0;
  EXPECT_DEATH(run(store_data, {words + 2}), "store_data on device 0, block 0, thread 0: .*out of bounds");
  EXPECT_DEATH(run(store, {words + 3}), "out of bounds");
  EXPECT_DEATH(run(store_data, {words + 1}), "not aligned to 16");
  EXPECT_DEATH(run(store, {&ordinary}), "not device, pinned or managed");
  run(store, {words});
  CUDA_OK(cudaFree(words));
  EXPECT_DEATH(run(store, {words}), "freed");
}

TEST_F(Standin, AnotherDevicesMemoryNeedsAccess) {
  Word* word = device_words();
  Word* slab = map_slab(create_slab(0), 0);
  CUDA_OK(cudaSetDevice(1));
  EXPECT_DEATH(run(store, {word}), "not been given access");
  CUDA_OK(cudaDeviceEnablePeerAccess(0, 0));
  run(store, {word});
  EXPECT_DEATH(run(store, {slab}), "not been given access");
  CUDA_OK(cudaDeviceDisablePeerAccess(0));
  EXPECT_DEATH(run(store, {word}), "not been given access");
}

TEST_F(Standin, FreshMemoryIsPoisoned) {
  void* memory = nullptr;
  CUDA_OK(cudaMalloc(&memory, 8));
  EXPECT_EQ(fetch(static_cast<Word*>(memory)), poison);
  CUDA_OK(cudaMallocHost(&memory, 8));
  EXPECT_EQ(*static_cast<Word*>(memory), poison);
  EXPECT_EQ(fetch(map_slab(create_slab(0), 0)), poison);
  Word* word = device_words();
  run(read_shared, {word});
  EXPECT_EQ(fetch(word), poison);
}

TEST_F(Standin, CopiesAreChecked) {
  Word* word = device_words();
  std::vector<Word> host(2);
  EXPECT_EQ(cudaMemcpy(word, host.data(), 16, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(word, host.data(), 8, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemset(host.data(), 0, 8), cudaErrorInvalidValue);
}

TEST_F(Standin, MemsetReturnsBeforeItsWorkIsDone) {
  Word* word = device_words();
  Word* seen = pinned_word();
  cudaStream_t other = new_stream();
  const Gate gate(nullptr);
  CUDA_OK(cudaMemset(word, 1, 8));
  CUDA_OK(launch(add, {seen, word, 7}, other));
  CUDA_OK(cudaStreamSynchronize(other));
  EXPECT_EQ(*seen, 7U);
}

TUTTI_KERNEL(split_barrier, 32, Words, words) {
  if (device::thread_index() != 3)
    device::barrier();
  else if (words.value == 1)
    device::barrier_or(true);
}

TEST_F(Standin, DivergentBarriersAreReported) {
  EXPECT_DEATH(run(split_barrier, {}, 1, 8), "divergent barrier: 7 threads wait at .*, but 1 have returned");
  EXPECT_DEATH(run(split_barrier, {.value = 1}, 1, 8), "divergent barrier: at .*, while others wait at");
}

// A ticket needs no read-modify-write, because the stand-in switches threads only where a kernel lets it.
TUTTI_KERNEL(take_ticket, 32, Words, words) {
  const Word ticket = device::load_relaxed(words.to) + 1;
  *device::global(words.to + ticket) = device::block_index() + device::thread_index();
  device::store_relaxed(words.to, ticket);
}

TEST_F(Standin, ThreadsAndBlocksRunInShuffledOrder) {
  change([](Machine& machine) { machine.resident_blocks = 1; });
  for (const auto& [blocks, threads] : {std::pair{1, 32}, {32, 1}}) {
    Word* tickets = device_words(33);
    run(take_ticket, {tickets}, blocks, threads);
    std::vector<Word> order(32);
    CUDA_OK(cudaMemcpy(order.data(), tickets + 1, 32 * sizeof(Word), cudaMemcpyDeviceToHost));
    EXPECT_EQ(std::set<Word>(order.begin(), order.end()).size(), 32U);
    EXPECT_FALSE(std::ranges::is_sorted(order));
  }
}

// Block 0 writes pairs of equal halves; block 1 reports whether it ever saw them differ.
TUTTI_KERNEL(watch_pairs, 32, Words, words) {
  for (Word i = 1; i <= words.value && device::block_index() == 0; ++i)
    device::store_pair_relaxed(words.to, {i, i});
  for (device::Bytes16 seen{}; seen.low != words.value && device::block_index() == 1; device::pause()) {
    seen = device::load_pair_relaxed(words.to);
    if (seen.low != seen.high) device::store_relaxed(words.to + 2, Word{1});
  }
}

TEST_F(Standin, TheHalvesOfAPairCanArriveApart) {
  Word* words = device_words(3);
  run(watch_pairs, {.to = words, .value = 5000}, 2);
  EXPECT_EQ(fetch(words + 2), 1U);
}

TUTTI_KERNEL(meet_all_blocks, 32, Words, words) {
  device::store_release(words.to + device::block_index(), Word{1});
  for (int block = 0; block < device::block_count(); ++block)
    while (device::load_acquire(words.to + block) == 0) device::pause();
}

TEST_F(Standin, BlocksBeyondTheResidentCapWaitAndTheHangIsReported) {
  run(meet_all_blocks, {device_words(8)}, 8);
  EXPECT_DEATH(
      {
        change([](Machine& machine) { machine.hang_seconds = 1; });
        run(meet_all_blocks, {device_words(9)}, 9);
      },
      "hang.*meet_all_blocks, running.*thread 0 spins, last polling 0x.*1 more blocks "
      "wait.*cudaDeviceSynchronize");
}

void release_a_spinner_from_behind_an_event() {
  Word* word = device_words();
  cudaStream_t first = new_stream();
  load(store, wait_for);
  CUDA_OK(launch(wait_for, {nullptr, word, 1}, first));
  CUDA_OK(cudaEventRecord(new_event(), first));
  CUDA_OK(launch(store, {word, nullptr, 1}, new_stream()));
  CUDA_OK(cudaDeviceSynchronize());
}

TEST_F(Standin, InOneHardwareQueueWaitingWorkHoldsUpOtherStreams) {
  release_a_spinner_from_behind_an_event();
  EXPECT_DEATH(
      {
        change([](Machine& machine) { machine.one_queue = true, machine.hang_seconds = 1; });
        release_a_spinner_from_behind_an_event();
      },
      "waits for #[0-9]+ to end.*store, is behind #[0-9]+ in the hardware queue");
}

TEST_F(Standin, AllocationFreeAndLoadingWaitForRunningKernels) {
  void* memory = nullptr;
  Word* word = device_words(2);
  const std::vector<std::function<cudaError_t()>> calls{
      [&] { return cudaMalloc(&memory, 8); }, [&] { return cudaFree(memory); },
      [&] { return cudaMallocHost(&memory, 8); }, [&] { return cudaFreeHost(memory); },
      [&] { return launch(store_data, {word}); }};
  for (const auto& call : calls) {
    cudaStream_t stream = new_stream();
    Gate gate(stream);
    const std::int64_t before = standin::device_synchronisations();
    std::atomic<bool> returned = false;  // orders nothing
    std::thread caller([&] {
      CUDA_OK(call());
      returned = true;
      CUDA_OK(cudaStreamQuery(stream));
    });
    while (standin::device_synchronisations() == before && !returned) std::this_thread::yield();
    EXPECT_FALSE(returned);
    gate.open();
    caller.join();
  }
  const std::int64_t before = standin::device_synchronisations();
  CUDA_OK(launch(store_data, {word}));
  EXPECT_EQ(standin::device_synchronisations(), before);
  CUDA_OK(cudaDeviceSynchronize());
}

TEST_F(Standin, ExitWaitsForRunningKernels) {
  const auto exit_with_a_kernel_waiting = [] {
    change([](Machine& machine) { machine.hang_seconds = 1; });
    const std::int64_t blocks = standin::launched_blocks();
    const Gate gate(new_stream());
    while (standin::launched_blocks() == blocks) std::this_thread::yield();
    std::exit(0);
  };
  EXPECT_DEATH(exit_with_a_kernel_waiting(), "a host thread waits in CUDA's exit handler");
}

TEST_F(Standin, AFreeCanBeMadeToSpoilEvenARelaxedCapture) {
  change([](Machine& machine) { machine.frees_spoil_captures = true; });
  Word* word = device_words();
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  CUDA_OK(cudaFree(word));
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

TEST_F(Standin, KernelsCanBeGivenOrdinaryHostMemory) {
  change([](Machine& machine) { machine.pageable_access = true; });
  std::vector<Word> ordinary{4, 0};
  run(add, {&ordinary[1], ordinary.data(), 1});
  EXPECT_EQ(ordinary[1], 5U);
}

TEST_F(Standin, LaunchAttributesAreChecked) {
  Word* word = device_words();
  const std::int64_t before = standin::remote_launches();
  CUDA_OK(launch_in_domain(cudaLaunchMemSyncDomainDefault, {word, word}, nullptr));
  CUDA_OK(launch_in_domain(cudaLaunchMemSyncDomainRemote, {word, word}, nullptr));
  EXPECT_EQ(standin::remote_launches(), before + 1);
  CUDA_OK(cudaDeviceSynchronize());

  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeMemSyncDomain;
  attribute.val.priority = 2;  // a physical domain's number, where a logical one belongs
  const cudaLaunchConfig_t config{dim3(1), dim3(1), 0, nullptr, &attribute, 1};
  Words words{word};
  void* arguments = &words;
  EXPECT_EQ(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(store), &arguments),
            cudaErrorInvalidValue);
  attribute.id = cudaLaunchAttributePriority;
  EXPECT_DEATH(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(store), &arguments),
               "not modelled");
}

TEST_F(Standin, ACaptureMayNotWaitForUncapturedWork) {
  cudaStream_t stream = new_stream();
  cudaEvent_t event = new_event();
  cudaGraph_t graph = nullptr;
  CUDA_OK(cudaEventRecord(event, stream));
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  EXPECT_EQ(cudaStreamWaitEvent(stream, event), cudaErrorStreamCaptureIsolation);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

TEST_F(Standin, ACapturingStreamMayNotBeAskedForItsDevice) {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  int owner = -1;
  CUDA_OK(cudaStreamGetDevice(stream, &owner));
  EXPECT_EQ(owner, 0);
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  EXPECT_EQ(cudaStreamGetDevice(stream, &owner), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

TEST_F(Standin, AHostFunctionMayNotCallCuda) {
  cudaError_t error = cudaSuccess;
  CUDA_OK(cudaLaunchHostFunc(
      nullptr, [](void* to) { *static_cast<cudaError_t*>(to) = cudaSetDevice(0); }, &error));
  CUDA_OK(cudaDeviceSynchronize());
  EXPECT_EQ(error, cudaErrorNotPermitted);
}

TEST_F(Standin, FaultyLinksClaimPeerAccessButSpoilWrites) {
  change([](Machine& machine) {
    machine.links = {{{1, 0}, Link::loses_writes}, {{2, 0}, Link::corrupts_writes}, {{3, 0}, Link::absent}};
  });
  Word* words = device_words(4);
  for (const int writer : {1, 2}) {
    CUDA_OK(cudaSetDevice(writer));
    CUDA_OK(cudaDeviceEnablePeerAccess(0, 0));
    run(store_data, {words, nullptr, 5});
    run(add, {words + 2, words + 2, 5});
    run(store, {words + 3, nullptr, 5});
    EXPECT_NE(fetch(words), 5U);
    EXPECT_NE(fetch(words + 2), 5U);
    EXPECT_EQ(fetch(words + 3), writer == 1 ? 0U : 5U);
  }
  CUDA_OK(cudaSetDevice(3));
  int can = 1;
  CUDA_OK(cudaDeviceCanAccessPeer(&can, 3, 0));
  EXPECT_EQ(can, 0);
  EXPECT_EQ(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessUnsupported);
}

TEST_F(Standin, SharingCanBeSwitchedOff) {
  change([](Machine& machine) { machine.vmm = machine.legacy_ipc = false; });
  cudaIpcMemHandle_t handle{};
  CUdeviceptr address = 0;
  int supported = 1;
  EXPECT_EQ(cudaIpcGetMemHandle(&handle, device_words()), cudaErrorNotSupported);
  EXPECT_EQ(cuMemAddressReserve(&address, slab_bytes, 0, 0, 0), CUDA_ERROR_NOT_SUPPORTED);
  CUDA_OK(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
  EXPECT_EQ(supported, 0);
}

TEST_F(Standin, TheNthCallCanBeMadeToFail) {
  void* memory = nullptr;
  standin::fail_call("cudaMalloc", 2, cudaErrorMemoryAllocation);
  CUDA_OK(cudaMalloc(&memory, 8));
  EXPECT_EQ(cudaMalloc(&memory, 8), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  CUDA_OK(cudaMalloc(&memory, 8));
  standin::fail_call("*", 2, CUDA_ERROR_UNKNOWN);
  standin::fail_call("cudaFree", 1, cudaErrorUnknown);
  CUDA_OK(cudaSetDevice(0));
  EXPECT_EQ(cuInit(0), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(standin::cancel_failures(), 1);
}

TEST_F(Standin, LiveObjectsAndLaunchesAreCounted) {
  const standin::Live before = standin::live();
  const std::int64_t launches = standin::launches();
  const std::int64_t frees = standin::calls("cudaFree");
  Word* word = device_words();
  cudaStream_t stream = new_stream();
  cudaEvent_t event = new_event();
  const CUmemGenericAllocationHandle handle = create_slab(0);
  const auto slab = reinterpret_cast<CUdeviceptr>(map_slab(handle, 0));
  run(store, {word});
  EXPECT_EQ(standin::live(), (standin::Live{before.allocations + 1, before.streams + 1, before.events + 1,
                                            before.handles + 3, before.graphs}));
  EXPECT_EQ(cuMemAddressFree(slab, slab_bytes), CUDA_ERROR_INVALID_VALUE);
  CUDA_OK(cuMemUnmap(slab, slab_bytes));
  CUDA_OK(cuMemAddressFree(slab, slab_bytes));
  CUDA_OK(cuMemRelease(handle));
  CUDA_OK(cudaEventDestroy(event));
  CUDA_OK(cudaStreamDestroy(stream));
  CUDA_OK(cudaFree(word));
  EXPECT_EQ(standin::live(), before);
  EXPECT_EQ(standin::launches(), launches + 1);
  EXPECT_EQ(standin::calls("cudaFree"), frees + 1);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorInvalidResourceHandle);
}

[[noreturn]] void report_on_fresh_process() {
  void* driver = dlopen("libcuda_standin.so", RTLD_NOW);
  const auto get_context = reinterpret_cast<decltype(&cuCtxGetCurrent)>(dlsym(driver, "cuCtxGetCurrent"));
  CUcontext context = nullptr;
  int devices = 0;
  int can = 1;
  cudaDeviceProp properties{};
  std::cerr << "uninitialised " << get_context(&context);
  cudaGetDeviceCount(&devices);
  cudaGetDeviceProperties(&properties, 1);
  cudaDeviceCanAccessPeer(&can, 0, 1);
  get_context(&context);
  std::cerr << ", devices " << devices << ", " << std::string_view(properties.uuid.bytes, 16) << ", peer "
            << can << ", context " << standin::context_created();
  cudaSetDevice(1);
  std::cerr << standin::context_created(0) << standin::context_created(1);
  _exit(0);
}

TEST(FreshProcess, ReadsItsMachineFromTheEnvironmentAndQueriesCreateNoContext) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("CUDA_STANDIN", "devices=2,first_gpu=5,5>6=absent", 0);
  EXPECT_EXIT(report_on_fresh_process(), testing::ExitedWithCode(0),
              "uninitialised 3, devices 2, stand-in GPU 006, peer 0, context 001");
  setenv("CUDA_STANDIN", "device=2", 1);
  EXPECT_DEATH(standin::machine(), "cannot read 'device=2' in CUDA_STANDIN");
  unsetenv("CUDA_STANDIN");
}

enum Flaw : std::uint8_t { none, relaxed_flag, missing_barrier };

TUTTI_KERNEL(send, 32, Words, words) {
  *device::global(words.to + 1 + device::thread_index()) = 1;
  if (words.value != missing_barrier) device::barrier();
  if (device::thread_index() != 0) return;
  if (words.value == relaxed_flag)
    device::store_relaxed(words.to, Word{1});
  else
    device::store_release(words.to, Word{1});
  while (device::load_relaxed(words.to + 9) == 0) device::pause();  // a kernel's end would order everything
}

TUTTI_KERNEL(receive, 32, Words, words) {
  while (device::thread_index() == 0 && device::load_acquire(words.to) == 0) device::pause();
  device::barrier();
  ++*device::global(words.to + 1 + device::thread_index());
  device::barrier();
  if (device::thread_index() == 0) device::store_relaxed(words.to + 9, Word{1});
}

// Between two devices, each with its own mapping of the slab.
Word send_a_message(Flaw flaw) {
  const CUmemGenericAllocationHandle handle = create_slab(0);
  Word* near = map_slab(handle, 0);
  Word* far = map_slab(handle, 1);
  CUDA_OK(cudaMemset(near, 0, slab_bytes));
  CUDA_OK(cudaDeviceSynchronize());
  CUDA_OK(launch(receive, {near}, nullptr, 1, 8));
  CUDA_OK(cudaSetDevice(1));
  run(send, {far, nullptr, flaw}, 1, 8);
  CUDA_OK(cudaSetDevice(0));
  return fetch(near + 8);
}

TEST_F(Standin, ASoundFlagProtocolDeliversItsData) { EXPECT_EQ(send_a_message(none), 2U); }

#ifdef __SANITIZE_THREAD__
TEST_F(Standin, ThreadSanitizerCatchesFlawedFlagProtocols) {
  EXPECT_DEATH((send_a_message(relaxed_flag), std::abort()), "data race");
  EXPECT_DEATH((send_a_message(missing_barrier), std::abort()), "data race");
}
#endif

}  // namespace
}  // namespace fixture
