// GPU memory that the library allocates for its user.
#include "cuda/engine.hpp"
#include "transport/cuda_ipc/slab.hpp"

namespace tutti::cuda {
namespace {

// Callers of ncclMemAlloc expect cuMem memory, which every GPU with peer access to this one can use at once.
View memory_for_user(std::size_t bytes, int device) {
  if (!has_virtual_memory(device)) return device_memory(bytes);
  const VirtualMemory created = create_virtual(device, bytes);
  created.grant_access(device);
  for (int peer = 0, devices = device_count(); peer < devices; ++peer) {
    int possible = 0;
    if (peer != device && succeeded(cudaDeviceCanAccessPeer(&possible, peer, device)) && possible != 0)
      created.grant_access(peer);
  }
  return created.memory;
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes, int device) {
  const OnDevice scope(device);
  View memory = memory_for_user(bytes, device);
  std::byte* start = memory.get();
  // On a thread that has no GPU, a bare cudaFree would create a context on GPU 0.
  return {start, [device, memory = std::move(memory)](std::byte*) mutable {
            try {
              const OnDevice its_gpu(device);
              memory.reset();
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has ended, and the memory with it
            }
          }};
}

}  // namespace tutti::cuda
