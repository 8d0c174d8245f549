#include "tests/random/gpu.hpp"

#include <cuda_runtime_api.h>

#include "tutti/detail/core/error.hpp"

namespace tutti::random_programs::gpu {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) fail(tuttiUnhandledCudaError, "CUDA: {}", cudaGetErrorString(error));
}

}  // namespace

bool available() { return true; }

void make_current(int device) { check(cudaSetDevice(device)); }

tuttiStream_t new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void* allocate(Memory memory, std::size_t bytes) {
  void* pointer = nullptr;
  if (memory == Memory::device) check(cudaMalloc(&pointer, bytes));
  if (memory == Memory::pinned) check(cudaHostAlloc(&pointer, bytes, cudaHostAllocDefault));
  if (memory == Memory::managed) check(cudaMallocManaged(&pointer, bytes));
  return pointer;
}

void synchronize(tuttiStream_t stream) { check(cudaStreamSynchronize(stream)); }

void copy(void* to, const void* from, std::size_t bytes, tuttiStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  synchronize(stream);
}

}  // namespace tutti::random_programs::gpu
