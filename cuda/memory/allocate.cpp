// GPU memory that the library allocates for its user.
#include "cuda/engine.hpp"
#include "transport/cuda_ipc/runtime.hpp"

namespace tutti::cuda {

std::shared_ptr<std::byte> allocate(std::size_t bytes, int device) {
  // On a thread that has no GPU, a bare cudaFree would create a context on GPU 0.
  const auto free_on_its_gpu = [device](std::byte* start) {
    try {
      const OnDevice scope(device);
      succeeded(cudaFree(start));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has ended, and the memory with it
    }
  };
  const OnDevice scope(device);
  return {device_memory(bytes).release(), free_on_its_gpu};
}

}  // namespace tutti::cuda
