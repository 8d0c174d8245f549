#include "src/host/plans.hpp"

namespace tutti::host {

Plans::Plans(int rank, int ranks, std::size_t slot_bytes, Preferences preferences)
    : rank_(rank),
      ranks_(ranks),
      slot_bytes_(slot_bytes),
      planner_(ranks, {.hop_ns = 150, .message_ns = 30, .byte_ns = 0.08, .slot_bytes = slot_bytes},
               preferences) {}

Plan Plans::make_plan(const Call& call) {
  const Algorithm* algorithm = is_collective(call.kind) ? &planner_.choose(call) : nullptr;
  const std::int64_t row = algorithm ? algorithm - all_algorithms().data() : -static_cast<int>(call.kind);
  Schedule& schedule = schedules_[row * ranks_ + call.root];
  if (schedule.lanes.empty()) {
    schedule = algorithm ? schedule_for(*algorithm, {ranks_, rank_, call.root})
                         : pair_schedule(call.kind, call.root);
  }
  return {call, algorithm, &schedule, tiling_for(call, schedule.blocks, schedule.widest, slot_bytes_)};
}

}  // namespace tutti::host
