// GPU memory that the library allocates for its user.
#include "cuda/engine.hpp"
#include "transport/cuda_ipc/slab.hpp"

namespace tutti::cuda {
namespace {

// Callers of ncclMemAlloc expect cuMem memory, which every GPU with peer access to the owner can use at once.
View memory_for_user(std::size_t bytes, int owner) {
  if (!has_virtual_memory(owner)) return device_memory(bytes);
  const VirtualMemory created = create_virtual(owner, bytes);
  created.grant_access(owner);
  for (int user = 0, devices = device_count(); user < devices; ++user) {
    int possible = 0;
    if (user != owner && succeeded(cudaDeviceCanAccessPeer(&possible, user, owner)) && possible != 0)
      created.grant_access(user);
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
