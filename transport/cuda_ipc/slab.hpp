// Memory that one rank owns and that other ranks' GPUs write to, in the four ways of sharing it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "transport/cuda_ipc/runtime.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::cuda {

// The ways of sharing memory between GPUs, the best first.
enum class Sharing : std::uint8_t {
  pointer,     // within a process
  descriptor,  // cuMem, which outlives its owner
  legacy_ipc,
  pinned  // host memory
};

// Identifies an object of one process. It is random, so no other process has the same, even after a fork.
using Token = std::array<std::uint64_t, 2>;
Token new_token();

// Lets ranks of this process find an object, and keep it alive, by its token.
Token publish(const std::shared_ptr<void>& object);
std::shared_ptr<void> published(const Token& token);  // null if the token is another process's

// What a peer needs to map a slab, besides the descriptor.
struct Offer {
  std::size_t bytes = 0;  // 0 if there is no slab
  int device = 0;
  Token token{};
  cudaIpcMemHandle_t handle{};
};

// An address on this rank's GPU. The memory stays mapped while any copy of the view exists.
using View = std::shared_ptr<std::byte>;

struct Slab {
  View memory;  // zeroed
  Offer offer;
  Descriptor descriptor;  // to pass to peers, and then to close
};

// Memory that stays allocated or mapped even if its link fails, since a free waits for running kernels.
struct KeptMemory {
  std::vector<View> views;
  std::size_t gpu_bytes = 0;  // the GPU memory that this rank has allocated

  View keep(View view, std::size_t allocated_on_gpu = 0) {
    gpu_bytes += allocated_on_gpu;
    return views.emplace_back(std::move(view));
  }
};

// make_slab() and map_slab() are called with `device` current, and throw if this way of sharing does not
// work. Even then, what they have allocated or mapped is in `kept`.
Slab make_slab(Sharing sharing, int device, std::size_t bytes, cudaStream_t stream, KeptMemory& kept);
// `offset` is a multiple of the page size.
View map_slab(Sharing sharing, int device, const Offer& offer, const Descriptor& descriptor,
              std::size_t offset, std::size_t bytes, KeptMemory& kept);

// cuMem memory on one GPU, whose handle can be exported as a descriptor.
struct VirtualMemory {
  View memory;
  std::size_t bytes = 0;  // rounded up to the driver's granularity
  CUmemGenericAllocationHandle handle = 0;

  void grant_access(int device) const;  // at first no GPU has access, not even the memory's own
};
bool has_virtual_memory(int device);
VirtualMemory create_virtual(int device, std::size_t bytes);

}  // namespace tutti::cuda
