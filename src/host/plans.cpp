#include "src/host/plans.hpp"

namespace tutti::host {

Plans::Plans(int rank, const Layout& layout, LinkCost within, LinkCost between, Preferences preferences)
    : rank_(rank),
      layout_(layout),
      slot_bytes_(within.slot_bytes),
      planner_(layout, within, preferences, between) {}

Plans::Built& Plans::built_for(const Call& call, const Algorithm* algorithm) {
  const std::int64_t row =
      algorithm ? algorithm - all_algorithms().data() : -(2 * static_cast<int>(call.kind) + call.tagged);
  Built& built = built_[row * layout_.ranks() + call.root];
  if (built.schedule.lanes.empty()) {
    built.schedule =
        algorithm ? schedule_for(*algorithm, layout_, rank_, call.root) : pair_schedule(call.kind, call.root);
    if (call.tagged != 0) built.schedule.lanes.front().channel = kTagChannel;
  }
  return built;
}

// Programs often alternate between sizes, so this redoes only what has changed.
void Plans::replan(Plan& plan, const Call& call, bool uneven) {
  const Algorithm* algorithm = is_collective(call.kind) ? &planner_.choose(call, uneven) : nullptr;
  Built*& built = latest_built_[static_cast<std::size_t>(call.kind)];
  const bool has_schedule =
      built && algorithm == plan.algorithm && call.root == plan.call.root && call.tagged == plan.call.tagged;
  if (!has_schedule) built = &built_for(call, algorithm);
  const Schedule& schedule = built->schedule;
  if (reduces(call.kind) && (!has_schedule || call.type != plan.call.type || call.op != plan.call.op)) {
    plan.reduction = reduction_for(call, {}, layout_.ranks(), schedule.group);
    plan.reduce_kernel = find_reduce_kernel(call.type, plan.reduction.reduce_op);
  }
  plan.call = call;
  plan.uneven = uneven;
  plan.algorithm = algorithm;
  plan.schedule = &schedule;
  plan.tiling = tiling_for(call, schedule.blocks, schedule.widest, slot_bytes_);
  // All ranks must cut alike, and in an all-to-all-v a rank knows only its own counts.
  if (!uneven && !has_pairwise_counts(call)) equalize_tiles(plan.tiling);
  const bool is_small =
      call.count > 0 && plan.tiling.tiles == 1 && plan.tiling.block <= shm::kZeroCopyThreshold;
  plan.fast_path = is_small && !uneven && !plan.reduction.scales_input ? &built->fast_path : nullptr;
}

}  // namespace tutti::host
