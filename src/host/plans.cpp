#include "src/host/plans.hpp"

namespace tutti::host {

namespace {

Fabric within_a_host(bool shares_memory, std::size_t slot_bytes) {
  if (shares_memory) return {.hop_ns = 150, .message_ns = 30, .byte_ns = 0.08, .slot_bytes = slot_bytes};
  return {.hop_ns = 5000, .message_ns = 2000, .byte_ns = 0.15, .slot_bytes = slot_bytes};
}

}  // namespace

Plans::Plans(int rank, const Layout& layout, bool shares_memory, std::size_t slot_bytes,
             Preferences preferences)
    : rank_(rank),
      layout_(layout),
      fabric_(within_a_host(shares_memory, slot_bytes)),
      planner_(layout, fabric_, preferences) {}

Plan Plans::make_plan(const Call& call) {
  const Algorithm* algorithm = is_collective(call.kind) ? &planner_.choose(call) : nullptr;
  const std::int64_t row = algorithm ? algorithm - all_algorithms().data() : -static_cast<int>(call.kind);
  Schedule& schedule = schedules_[row * layout_.ranks() + call.root];
  if (schedule.lanes.empty()) {
    schedule =
        algorithm ? schedule_for(*algorithm, layout_, rank_, call.root) : pair_schedule(call.kind, call.root);
  }
  return {call, algorithm, &schedule, tiling_for(call, schedule.blocks, schedule.widest, fabric_.slot_bytes)};
}

}  // namespace tutti::host
