// Kernels and helpers for tests that run on the stand-in and, some of them, on real CUDA.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdint>

#include "cuda/kernel/device.hpp"

#define CUDA_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

// A driver function, fetched as Tutti does it, so that nothing links to the driver.
#define DRIVER(name) fixture::driver_function<decltype(&(name))>(#name)

namespace fixture {
namespace {

namespace device = tutti::device;
using Word = std::uint64_t;

struct Words {
  Word* to = nullptr;
  const Word* from = nullptr;
  Word value = 0;
};

// NOLINTBEGIN(misc-definitions-in-headers): each program has one test file, and registers its own kernels
TUTTI_KERNEL(store, 32, Words, words) { device::store_release(words.to, words.value); }

TUTTI_KERNEL(add, 32, Words, words) { *device::global(words.to) = *device::global(words.from) + words.value; }

TUTTI_KERNEL(wait_for, 32, Words, words) {
  while (device::load_acquire(words.from) != words.value) device::pause();
}
// NOLINTEND(misc-definitions-in-headers)

template <class Kernel>
cudaError_t launch(Kernel* kernel, Words words, cudaStream_t stream = nullptr, int blocks = 1,
                   int threads = 1) {
  void* arguments = &words;
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(blocks), dim3(threads), &arguments, 0,
                          stream);
}

inline cudaError_t launch_in_domain(cudaLaunchMemSyncDomain domain, Words words, cudaStream_t stream) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeMemSyncDomain;
  attribute.val.memSyncDomain = domain;
  const cudaLaunchConfig_t config{dim3(1), dim3(1), 0, stream, &attribute, 1};
  void* arguments = &words;
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(add), &arguments);
}

template <class... Kernels>
void load(Kernels*... kernels) {
  cudaFuncAttributes attributes{};
  for (const void* kernel : {reinterpret_cast<const void*>(kernels)...})
    CUDA_OK(cudaFuncGetAttributes(&attributes, kernel));
}

template <class Function>
Function driver_function(const char* name) {
  void* function = nullptr;
  CUDA_OK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
  return reinterpret_cast<Function>(function);
}

inline Word* device_words(std::size_t count = 1) {
  void* words = nullptr;
  CUDA_OK(cudaMalloc(&words, count * sizeof(Word)));
  CUDA_OK(cudaMemset(words, 0, count * sizeof(Word)));
  CUDA_OK(cudaDeviceSynchronize());
  return static_cast<Word*>(words);
}

inline Word* pinned_word() {
  void* word = nullptr;
  CUDA_OK(cudaHostAlloc(&word, sizeof(Word), cudaHostAllocPortable | cudaHostAllocMapped));
  return new (word) Word(0);
}

inline Word fetch(const Word* word) {
  Word value = 0;
  CUDA_OK(cudaMemcpy(&value, word, sizeof value, cudaMemcpyDefault));
  return value;
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  CUDA_OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  CUDA_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return event;
}

// Holds a stream up with a spinning kernel until opened. Make it after all allocation and loading.
class Gate {
 public:
  explicit Gate(cudaStream_t stream, int blocks = 1) : stream_(stream), flag_(pinned_word()) {
    load(store, add, wait_for);
    CUDA_OK(launch(wait_for, {nullptr, flag_, 1}, stream, blocks));
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() {
    open();
    CUDA_OK(cudaStreamSynchronize(stream_));
    CUDA_OK(cudaFreeHost(flag_));
  }
  // Orders what the host did before it with the work behind the gate.
  void open() { std::atomic_ref<Word>(*flag_).store(1, std::memory_order_release); }

 private:
  cudaStream_t stream_;
  Word* flag_;
};

inline constexpr std::size_t slab_bytes = 2 << 20;

inline CUmemGenericAllocationHandle create_slab(int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  CUmemGenericAllocationHandle handle = 0;
  CUDA_OK(DRIVER(cuMemCreate)(&handle, slab_bytes, &properties, 0));
  return handle;
}

inline Word* map_slab(CUmemGenericAllocationHandle handle, int device) {
  CUdeviceptr address = 0;
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUDA_OK(DRIVER(cuMemAddressReserve)(&address, slab_bytes, slab_bytes, 0, 0));
  CUDA_OK(DRIVER(cuMemMap)(address, slab_bytes, 0, handle, 0));
  CUDA_OK(DRIVER(cuMemSetAccess)(address, slab_bytes, &access, 1));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's pointers are integers
  return reinterpret_cast<Word*>(address);
}

}  // namespace
}  // namespace fixture
