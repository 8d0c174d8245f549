// Decides which calls work on lent buffers, and divides them among jobs. loan.hpp is the kernel's side.
#include <algorithm>
#include <array>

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

// Peer access covers what cudaMalloc gives, which is also what legacy IPC can export. Pools and cuMem
// mappings have access lists of their own.
bool peer_access_covers(const void* pointer, int device) {
  int owner = -1;
  unsigned int exportable = 0;
  CUmemoryPool pool = nullptr;
  std::array attributes = {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                           CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  std::array<void*, attributes.size()> values = {&owner, &exportable, static_cast<void*>(&pool)};
  return driver()->pointer_attributes(attributes.size(), attributes.data(), values.data(),
                                      reinterpret_cast<CUdeviceptr>(pointer)) == CUDA_SUCCESS &&
         owner == device && exportable != 0 && pool == nullptr && memory_of(pointer) == Memory::device;
}

}  // namespace

void Rank::agree_on_loans(Colleagues& colleagues, const EngineOptions& options) {
  const bool all_reach = std::ranges::min(colleagues.all_gather(held_->links.by_pointer())) == ranks_ - 1;
  if (const auto narrowed = folding_once(options.preferences);
      narrowed && all_reach && ranks_ <= kMostDirectRanks)
    loan_planner_.emplace(options.layout, fabric(), *narrowed);
  family_ = colleagues.all_gather(new_token()).front();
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

// All but `lends` follows from the call alone.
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
  task.lends =
      on_one_gpu_ || (peer_access_covers(task.input, device()) && peer_access_covers(task.output, device()));
}

}  // namespace tutti::cuda
