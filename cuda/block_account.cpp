#include "cuda/block_account.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

namespace tutti::cuda {

struct GpuAccounts {
  // Never destroyed, since exit handlers may end communicators.
  static GpuAccounts& of(int device) {
    static std::mutex all_mutex;
    static auto* const all = new std::map<int, GpuAccounts>;
    const std::scoped_lock lock(all_mutex);
    return (*all)[device];
  }

  std::mutex mutex;
  std::vector<BlockAccount*> open;
};

BlockAccount::BlockAccount(int device, const StreamOrder& order)
    : gpu_(GpuAccounts::of(device)), order_(order) {
  const std::scoped_lock lock(gpu_.mutex);
  gpu_.open.push_back(this);
}

void BlockAccount::close() {
  const std::scoped_lock lock(gpu_.mutex);
  std::erase(gpu_.open, this);
}

int BlockAccount::blocks() const { return std::max({1, launched_, captured_}); }

// A live graph can be replayed at any moment, so its blocks stay reserved.
void BlockAccount::forget_ended_graphs() {
  if (!launching_.load(std::memory_order_acquire) && !order_.in_graphs()) captured_ = 0;
}

void BlockAccount::forget_ended_launches() {
  if (launched_ > std::max(1, captured_) && !launching_.load(std::memory_order_acquire) && order_.idle())
    launched_ = 0;
}

BlockGrant::BlockGrant(std::span<BlockAccount* const> ranks, int wanted, int resident, bool captured)
    : ranks_(ranks) {
  GpuAccounts& gpu = ranks.front()->gpu_;
  const std::scoped_lock lock(gpu.mutex);
  int room = resident;
  for (BlockAccount* account : gpu.open) {
    account->forget_ended_graphs();
    room -= account->blocks();
  }
  for (BlockAccount* own : ranks) {
    room += own->blocks();
    own->launching_.store(true, std::memory_order_relaxed);
  }
  // Asking CUDA takes time, so it is done only where the answer could give this launch more blocks.
  if (room < wanted && wanted > 1) {
    const RelaxedCapture relaxed;
    for (auto other = gpu.open.begin(); other != gpu.open.end() && room < wanted; ++other) {
      room += (*other)->blocks();
      (*other)->forget_ended_launches();
      room -= (*other)->blocks();
    }
  }
  blocks_ = std::max(1, std::min(wanted, room));
  const auto count = static_cast<int>(ranks.size());
  for (BlockAccount* own : ranks) {
    int& largest = captured ? own->captured_ : own->launched_;
    largest = std::max(largest, (blocks_ + count - 1) / count);
  }
}

BlockGrant::~BlockGrant() {
  for (BlockAccount* own : ranks_) own->launching_.store(false, std::memory_order_release);
}

}  // namespace tutti::cuda
