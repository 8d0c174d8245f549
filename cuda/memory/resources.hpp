// Frees what ended communicators held. A free waits for running kernels and may hold up launches, so between
// two ranks' launches it would deadlock. One thread therefore frees, and only while no kernel of this library
// is running and no capture is known to be open. That thread exists only while something is left to free.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "cuda/block_account.hpp"
#include "cuda/engine.hpp"
#include "cuda/stream_order.hpp"
#include "transport/cuda_ipc/links.hpp"

namespace tutti::cuda {

// All the resources that a rank's kernels use. Make and destroy it with its GPU current.
struct DeviceResources {
  explicit DeviceResources(const EngineOptions& options);

  int device;
  CUcontext context = current_context();
  StreamOrder order;
  BlockAccount blocks{device, order};
  Stream stream = make_stream();        // for setting up
  std::optional<PinnedMemory> pinned;   // the stop flag and the kernels' statuses
  std::optional<PinnedMemory> staging;  // the FIFOs of proxied peers
  std::vector<DeviceMemory> memory;
  std::size_t memory_bytes = 0;
  Links links;
  std::atomic<bool> retired{false};  // set after the rank's last use of these resources
};

struct DeferredFree {
  void operator()(DeviceResources* resources) const;  // waits a fraction of a second at most
};
using DeviceResourcesPtr = std::unique_ptr<DeviceResources, DeferredFree>;
DeviceResourcesPtr make_resources(const EngineOptions& options);

// Keeps frees from starting while it is held.
std::shared_lock<std::shared_mutex> hold_off_frees();

}  // namespace tutti::cuda
