// Frees what ended communicators held, and opens and closes peers' buffers. All that waits for running
// kernels and may hold up launches, so between two ranks' launches it would deadlock. One thread therefore
// does it, and only while no kernel of this library is running. It exists only while something is left to
// free or close.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "cuda/ledger.hpp"
#include "cuda/order.hpp"
#include "transport/cuda_ipc/links.hpp"

namespace tutti::cuda {

// All that a rank's kernels use. Made and destroyed with its GPU current.
struct Holdings {
  explicit Holdings(int gpu) : device(gpu) {}

  int device;
  Order order;
  Stream stream = make_stream();        // for setting up
  std::optional<PinnedMemory> pinned;   // the stop flag and the notes
  std::optional<PinnedMemory> staging;  // the FIFOs of proxied peers
  std::vector<DeviceMemory> memory;
  std::size_t memory_bytes = 0;
  Links links;
  Ledger ledger{links};
  std::atomic<bool> retired{false};  // follows the rank's last use of all this
};

struct Retire {
  void operator()(Holdings* holdings) const;  // waits a fraction of a second at most
};
using Held = std::unique_ptr<Holdings, Retire>;
Held make_holdings(int device);

// Both wait a fraction of a second at most, and may achieve nothing if a kernel is running.
void tend_ledgers();
void tend_ledgers_until(const std::function<bool()>& done);

// Keeps frees from starting while it is held.
std::shared_lock<std::shared_mutex> hold_off_frees();

}  // namespace tutti::cuda
