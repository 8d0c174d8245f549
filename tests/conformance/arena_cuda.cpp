// Device memory, from the real CUDA runtime or, when ON_STANDIN is 1, from the stand-in.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <stdexcept>

#include "tests/conformance/arena.hpp"

namespace tutti::conformance {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

// Copies go through pinned memory on the rank's own non-blocking stream, the one way that never waits
// for another rank's kernel.
class CudaArena final : public Arena {
 public:
  CudaArena(int device, std::size_t bytes) : device_(device) {
    check(cudaSetDevice(device_));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cudaMalloc(&memory_, bytes));
    check(cudaHostAlloc(&mirror_, bytes, cudaHostAllocDefault));
  }
  CudaArena(const CudaArena&) = delete;
  CudaArena& operator=(const CudaArena&) = delete;
  ~CudaArena() override {
    cudaSetDevice(device_);
    cudaFreeHost(mirror_);
    cudaFree(memory_);
    cudaStreamDestroy(stream_);
  }

  std::byte* memory() override { return static_cast<std::byte*>(memory_); }
  std::byte* mirror() override { return static_cast<std::byte*>(mirror_); }
  tuttiStream_t stream() override { return stream_; }
  void upload(std::size_t offset, std::size_t bytes) override {
    copy(memory() + offset, mirror() + offset, bytes, cudaMemcpyHostToDevice);
  }
  void download(std::size_t offset, std::size_t bytes) override {
    copy(mirror() + offset, memory() + offset, bytes, cudaMemcpyDeviceToHost);
  }

 private:
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction) {
    check(cudaSetDevice(device_));
    // A copy queued behind a waiting kernel could hold up another rank's work in a shared hardware queue.
    check(cudaStreamSynchronize(stream_));
    check(cudaMemcpyAsync(to, from, bytes, direction, stream_));
    check(cudaStreamSynchronize(stream_));
  }

  int device_;
  cudaStream_t stream_ = nullptr;
  void* memory_ = nullptr;
  void* mirror_ = nullptr;
};

}  // namespace

std::unique_ptr<Arena> make_arena(int rank, std::size_t bytes) {
  return std::make_unique<CudaArena>(device_of(rank), bytes);
}

int device_of(int rank) {
  int devices = 0;
  check(cudaGetDeviceCount(&devices));
  return rank % devices;
}

std::optional<std::string> prepare_memory() {
  // Gives the streams of ranks that share a GPU a hardware queue each.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  int devices = 0;
  const cudaError_t error = cudaGetDeviceCount(&devices);
  if (error == cudaSuccess) return std::nullopt;
  return std::string("no usable GPU: ") + cudaGetErrorString(error);
}

Effort effort() {
  if (ON_STANDIN == 0) return {8, 1, 24 << 20, 40};
  return kSanitized ? Effort{4, 23, 1 << 20, 4} : Effort{8, 7, 3 << 20, 15};
}

}  // namespace tutti::conformance
