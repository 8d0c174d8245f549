// Links between the GPUs of one host. A link is two areas of memory, each written by one rank's kernels and
// read by the other's.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "transport/cuda_ipc/slab.hpp"
#include "transport/oob.hpp"

namespace tutti::cuda {

// Names a GPU in every process, whatever number it has there.
using GpuId = std::array<char, sizeof(cudaUUID_t)>;
GpuId id_of(int device);

// A set of ranks, sized for as many as the kernel can serve.
using RankSet = std::bitset<384>;

struct LinkOptions {
  int device = 0;           // the current GPU during connect()
  std::size_t bytes = 0;    // the size of each area; the same on all ranks
  std::vector<GpuId> gpus;  // by rank
  RankSet peers;            // the ranks to link to, all on this host
  cudaStream_t stream = nullptr;
  // Copies with a kernel, as the link's users will, and waits for it.
  std::function<void(std::byte* to, const std::byte* from, std::size_t bytes)> copy;
};

// The kinds of link that the settings allow; the same on all ranks.
struct AllowedLinks {
  bool gpu_memory = true;
  bool descriptors = true;  // if not, processes share GPU memory by legacy handle
  bool pinned = true;
};

// One rank's links to the other GPUs of its host. Destroy it with its GPU current, when this rank's kernels
// have ended and release() has returned true. It frees nothing before then, since a free waits for running
// kernels, which may be waiting for this init.
class Links {
 public:
  struct Link {
    std::byte* inbox = nullptr;  // zeroed
    View outbox;
    Sharing sharing = Sharing::pointer;
  };

  explicit Links(AllowedLinks allowed) : allowed_(allowed) {}

  // All ranks on all hosts call this together. Each pair gets the best link that carries data both ways.
  void connect(Oob& oob, const LinkOptions& options);

  [[nodiscard]] const Link& to(int peer) const { return links_[peer]; }
  [[nodiscard]] std::vector<std::string_view> names() const;  // the kinds of link in use, the best first
  [[nodiscard]] std::size_t gpu_bytes() const { return own_slabs_.gpu_bytes; }

  // True if a peer in another process has neither called release() nor died.
  [[nodiscard]] bool is_attached(int peer) const;
  // Unmaps the peers' memory, and tells them so. Returns true if no peer needs this rank's memory any longer.
  bool release();

 private:
  class Attempt;
  void exchange_liveness_sockets(Oob& oob, bool needed);

  AllowedLinks allowed_;
  std::optional<PinnedMemory> page_;  // for test data
  KeptMemory own_slabs_;
  KeptMemory peers_slabs_;
  std::vector<Link> links_;
  RankSet legacy_importers_;  // peers that may have a slab open by legacy handle; it must outlive their use
  Descriptor liveness_socket_;
  std::vector<Descriptor> peer_liveness_sockets_;  // the far end of each peer's socket
};

}  // namespace tutti::cuda
