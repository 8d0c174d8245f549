#include "cuda/block_account.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/detail/os/write.hpp"

namespace tutti::cuda {

struct GpuAccounts {
  // The accounts of one GPU. They are never destroyed, since exit handlers may end communicators.
  static GpuAccounts& of(int device) {
    static std::mutex all_mutex;
    static auto* const all = new std::map<int, GpuAccounts>;
    const std::scoped_lock lock(all_mutex);
    return (*all)[device];
  }

  std::mutex mutex;
  std::vector<BlockAccount*> open;
  bool has_warned = false;  // the warning that graphs hold too many blocks is printed once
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

int BlockAccount::blocks(int least) const { return std::max({least, launched_, captured_}); }

// A live graph can be replayed at any moment, so its blocks stay reserved.
void BlockAccount::forget_ended_graphs() {
  if (!launching_.load(std::memory_order_acquire) && !order_.in_graphs()) captured_ = 0;
}

bool BlockAccount::would_shrink_if_idle(int least) const {
  return launched_ > std::max(least, captured_) && !launching_.load(std::memory_order_acquire);
}

BlockGrant::BlockGrant(std::span<BlockAccount* const> ranks, int wanted, int resident, bool captured)
    : ranks_(ranks) {
  GpuAccounts& gpu = ranks.front()->gpu_;
  const std::scoped_lock lock(gpu.mutex);
  // Half the GPU is set aside in equal parts, so that the first ranks to launch do not starve the last.
  const int least = std::max(1, resident / (2 * static_cast<int>(gpu.open.size())));
  for (BlockAccount* account : gpu.open) account->forget_ended_graphs();
  for (BlockAccount* own : ranks) own->launching_.store(true, std::memory_order_relaxed);
  const auto free_if_others_keep = [&](int at_least) {
    int free_blocks = resident;
    for (const BlockAccount* account : gpu.open) free_blocks -= account->blocks(at_least);
    for (const BlockAccount* own : ranks) free_blocks += own->blocks(at_least);
    return free_blocks;
  };
  int free_blocks = free_if_others_keep(least);
  // Asking CUDA takes time, so it is done only where the answer could give this launch more blocks.
  std::optional<RelaxedCapture> relaxed;
  for (BlockAccount* other : gpu.open) {
    if (std::max(1, free_blocks) >= wanted) break;
    if (!other->would_shrink_if_idle(least)) continue;
    if (!relaxed) relaxed.emplace();
    if (!other->order_.idle()) continue;
    free_blocks += std::exchange(other->launched_, 0);
    free_blocks -= other->blocks(least);
  }
  // A rank that started after the others had taken their blocks still gets its own part, as far as that is
  // free.
  const auto count = static_cast<int>(ranks.size());
  const int own_part = std::min(count * least, free_if_others_keep(1));
  blocks_ = std::max(1, std::min(wanted, std::max(free_blocks, own_part)));
  const auto has_graph = [](const BlockAccount* account) { return account->captured_ != 0; };
  if (2 * blocks_ < wanted && (captured || std::ranges::any_of(gpu.open, has_graph)) &&
      !std::exchange(gpu.has_warned, true)) {
    print_to_stderr(
        fmt::format("a call gets {} of the {} thread blocks that it could use, as other communicators and "
                    "their graphs hold the rest of its GPU. Lower their maxCTAs.",
                    blocks_, wanted)
            .c_str());
  }
  for (BlockAccount* own : ranks) {
    int& largest = captured ? own->captured_ : own->launched_;
    largest = std::max(largest, (blocks_ + count - 1) / count);
  }
}

BlockGrant::~BlockGrant() {
  for (BlockAccount* own : ranks_) own->launching_.store(false, std::memory_order_release);
}

}  // namespace tutti::cuda
