// Decides which calls work on lent buffers, and divides them among jobs. loan.hpp is the kernel's side.
#include <algorithm>

#include "cuda/rank.hpp"

namespace tutti::cuda {
namespace {

// An estimate of where a loan's three exchanges cost less than staging does.
constexpr std::uint64_t kLeastLoanBytes = 1 << 20;

// The cost model prices staging, so it is not asked to weigh a loan against a ring. None if the user allows
// no all-reduce that folds once.
std::optional<Preferences> folding_once(Preferences preferences) {
  bool any = false;
  for (std::size_t row = 0; row < all_algorithms().size(); ++row) {
    const Algorithm& algorithm = all_algorithms()[row];
    if (algorithm.collective != Kind::all_reduce) continue;
    if (!algorithm.folds_once) preferences.excluded |= std::uint64_t{1} << row;
    any = any || (preferences.excluded >> row & 1) == 0;
  }
  return any ? std::optional(preferences) : std::nullopt;
}

}  // namespace

static_assert(kMaxLenders <= kMostDirectRanks);

void Rank::agree_on_loans(Colleagues& colleagues, const EngineOptions& options, std::span<const Peer> peers) {
  bool reaches_all = true;
  for (int peer = 0; peer < ranks_; ++peer)
    reaches_all = reaches_all && !peers[peer].proxied && held_->links.to(peer).sharing != Sharing::pinned;
  const bool all_reach = std::ranges::min(colleagues.all_gather(static_cast<char>(reaches_all))) != 0;
  family_ = colleagues.all_gather(new_token()).front();
  const std::optional<Preferences> narrowed = folding_once(options.preferences);
  if (!narrowed || !all_reach || ranks_ > kMaxLenders) return;
  loan_planner_.emplace(options.layout, fabric(), *narrowed);
  if (!std::ranges::all_of(peers, &Peer::in_process))
    layout_.exports = held_->ledger.connect(colleagues, peers);
}

void* Rank::register_buffer(std::span<std::byte> buffer) {
  return layout_.exports ? registered_.add(buffer, device()) : nullptr;
}

// A launch that holds all the ranks waits for no other kernel, so it may fill the GPU.
int Rank::blocks(std::span<Rank* const> launched_together) const {
  if (layout_.collective_stripes <= blocks_) return blocks_;
  return std::ranges::count(launched_together, family_, &Rank::family_) == ranks_ ? layout_.collective_stripes
                                                                                  : blocks_;
}

// In a premultiplied sum each rank has a multiplier of its own, which its peers do not know.
bool Rank::may_lend(const Call& call) const {
  return loan_planner_ && call.kind == Kind::all_reduce && call.op != Operator::premul_sum &&
         call.count * size_of(call.type) >= kLeastLoanBytes;
}

// All this follows from the call alone.
void Rank::plan_loan(Task& task) const {
  constexpr std::uint64_t kLeastTile = 32 << 10;  // one batch for each thread
  constexpr std::uint64_t kTileUnit = 2 << 10;    // one for each thread of a single warp
  constexpr std::uint64_t kLargestTile = 1 << 20;
  const std::uint64_t bytes = task.tiling.total;
  // Every stripe with tiles in the ordinary schedule must learn whether to run it.
  task.jobs = task.loan_jobs =
      std::clamp<std::uint64_t>(bytes / ranks_ / kLeastTile, task.jobs, layout_.collective_stripes);
  const std::uint64_t workers = std::uint64_t{task.loan_jobs} * ranks_;
  const std::uint64_t tiles = round_up(bytes, workers * kLargestTile) / kLargestTile;  // as many for each
  task.loan_tile = round_up(bytes, tiles * kTileUnit) / tiles;
  task.loan_tiles = round_up(bytes, task.loan_tile) / task.loan_tile;
}

void Rank::offer_buffers(Task& task) const {
  if (!layout_.exports) {
    task.lends = on_one_gpu_ || (allocation_of(task.input, device()) && allocation_of(task.output, device()));
    return;
  }
  Ledger& ledger = held_->ledger;
  const auto input = find_lendable({task.input, task.tiling.total}, device());
  const auto output = find_lendable({task.output, task.tiling.total}, device());
  if (input && output) {
    task.input_serial = ledger.serial_of(input);
    task.output_serial = ledger.serial_of(output);
  }
  task.lends = task.input_serial != 0 && task.output_serial != 0;
  if (task.lends && ledger.has_news() && order().idle()) tend_ledgers();
  task.epoch = ledger.epoch();
}

}  // namespace tutti::cuda
