// Keeps this process's kernels within the thread blocks that each GPU can hold at once. If they asked for
// more, one kernel's blocks could wait for the multiprocessors that another's hold, while those wait for a
// peer that needs the first.
#pragma once

#include <atomic>
#include <span>

#include "cuda/stream_order.hpp"

namespace tutti::cuda {

struct GpuAccounts;

// The blocks that one rank may be using. An open account always counts for some, so that the rank can
// launch.
class BlockAccount {
 public:
  BlockAccount(int device, const StreamOrder& order);
  BlockAccount(const BlockAccount&) = delete;
  BlockAccount& operator=(const BlockAccount&) = delete;
  ~BlockAccount() { close(); }

  // Stops reserving blocks for this rank. Call it once the rank's kernels can no longer wait.
  void close();

 private:
  friend class BlockGrant;
  [[nodiscard]] int blocks(int least) const;
  [[nodiscard]] bool would_shrink_if_idle(int least) const;
  void forget_ended_graphs();

  GpuAccounts& gpu_;
  const StreamOrder& order_;
  // The largest grants that may still be in use; a rank's kernels run one at a time. The GPU's mutex guards
  // both.
  int launched_ = 0;
  int captured_ = 0;
  // Release/acquire: a launch's event or graph exists before this is cleared.
  std::atomic<bool> launching_{false};
};

// The blocks for one launch by these ranks: at least 1, and otherwise what the GPU's other ranks leave. It is
// made with their GPU current, and must last until StreamOrder::after_launch has returned.
class BlockGrant {
 public:
  BlockGrant(std::span<BlockAccount* const> ranks, int wanted, int resident, bool captured);
  BlockGrant(const BlockGrant&) = delete;
  BlockGrant& operator=(const BlockGrant&) = delete;
  ~BlockGrant();

  [[nodiscard]] int blocks() const { return blocks_; }

 private:
  std::span<BlockAccount* const> ranks_;
  int blocks_ = 1;
};

}  // namespace tutti::cuda
