#include "src/host/plans.hpp"

namespace tutti::host {

Plans::Plans(int rank, const Layout& layout, LinkCost within, LinkCost between, Preferences preferences)
    : rank_(rank),
      layout_(layout),
      slot_bytes_(within.slot_bytes),
      planner_(layout, within, preferences, between) {}

Plan Plans::make_plan(const Call& call, bool uneven) {
  const Algorithm* algorithm = is_collective(call.kind) ? &planner_.choose(call, uneven) : nullptr;
  const std::int64_t row = algorithm ? algorithm - all_algorithms().data() : -static_cast<int>(call.kind);
  Schedule& schedule = schedules_[row * layout_.ranks() + call.root];
  if (schedule.lanes.empty()) {
    schedule =
        algorithm ? schedule_for(*algorithm, layout_, rank_, call.root) : pair_schedule(call.kind, call.root);
  }
  return {call, algorithm, &schedule, tiling_for(call, schedule.blocks, schedule.widest, slot_bytes_),
          uneven};
}

}  // namespace tutti::host
