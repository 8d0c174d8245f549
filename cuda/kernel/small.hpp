// The small-message path. It runs a short program on one tile of LL messages, with the operands of all its
// stages prepared at once, one barrier for each stage and no fence. It sends the same messages as the
// interpreter, so each rank takes it or not as its own launch allows.
//
// No FIFO carries more of the call's messages than it has slots, so no peer needs a credit for one of them,
// and all credits are returned at the end.
#pragma once

#include <cstdint>

#include "cuda/kernel/job.hpp"
#include "cuda/kernel/move.hpp"

namespace tutti::cuda {

// Reads the task where the launch put it, as its copy in shared memory comes only with the first barrier.
// Returns whether the first stage can start as far as this thread can tell.
TUTTI_DEVICE bool prepare_small(const Team& team, const Task& task, int stripe) {
  TeamState& state = team.state();
  const Queue queue = load_queue(task);
  const auto* stages = reinterpret_cast<const Stage*>(task.program + task.small_first_word);
  const auto pitch = static_cast<std::uint32_t>(task.tiling.pitch(stripe));
  const std::uint32_t number = number_of(task, queue);
  if (team.thread < kSmallStages)
    device::store_record(state.stages[team.thread], {load_global(stages + team.thread), pitch});
  if (team.leads()) number_call(state, task, queue, true);
  const int tended = team.first_tended();
  if (tended >= task.small_operands || static_cast<std::uint64_t>(stripe) >= task.tiling.tiles)
    return queue.failed == 0;
  const OperandSpec spec = load_global(reinterpret_cast<const OperandSpec*>(stages + kSmallStages) + tended);
  const bool is_first = tended < load_global(stages).operands();
  const bool is_peer = spec.where == Where::peer;
  // The block is located while the FIFO's end is on its way.
  FifoEnd end;
  if (is_peer) end = load_global(fifo_end_of(task, stripe, spec.index));
  Located located = locate_block(task, spec.where == Where::input, is_peer ? 0 : spec.index, stripe);
  if (is_peer) located = locate_slot(end, spec, true, pitch);
  const bool looks = is_peer && is_first;
  const bool ready =
      looks && is_ready(located.operand, load_awaited(located.operand), numbered(task.header, number));
  if (ready) located.operand.awaited = nullptr;
  share(team, team.first_operand + tended, located);
  return (ready || !looks) && queue.failed == 0;
}

// `ready` is the outcome of the first poll. False if the job must give up.
TUTTI_DEVICE_OUTLINED bool run_small_stages(Team team, bool ready) {
  TeamState& state = team.state();
  const int tended = team.first_tended();
  const auto operand = [&] { return device::load_record(shared().operands[team.first_operand + tended]); };
  const auto call = [&] { return numbered(state.task.header, state.number); };
  if (static_cast<std::uint64_t>(state.stripe) >= state.task.tiling.tiles) return !state.queue_has_failed;
  TUTTI_NO_UNROLL
  for (int first = 0, index = 0; first < state.task.small_operands; ++index) {
    const ActiveStage active = device::load_record(state.stages[index]);
    const int past = first + active.stage.operands();
    const bool tends = tended >= first && tended < past;
    for (unsigned polls = 1; !ready; ++polls) {
      if (state.queue_has_failed) return false;
      ready =
          device::barrier_and(team.barrier(), !tends || poll(team.first_operand + tended, operand(), call()));
      if (ready) break;
      if (polls % kPollsPerReview == 0 &&
          device::barrier_or(team.barrier(), team.leads() && review_wait(team, past, 1)))
        return false;
      device::pause();
    }
    if (tends) announce(operand(), call());
    move_data(team, team.first_operand + first, active.stage, active.pitch, true);
    first = past;
    ready = false;
  }
  if (device::barrier_or(team.barrier(), own_stall() != Stall::none) && has_given_up(team)) return false;
  if (tended < state.task.small_operands && operand().published)
    complete(operand(), fifo_end_of(state.task, state.stripe, operand().fifo_end));
  if (team.leads()) end_wait(state);
  return true;
}

TUTTI_DEVICE void run_small_job(const Team& team, const Arguments& arguments, int job) {
  TeamState& state = team.state();
  const int first_task = first_task_of(arguments, job);
  const int stripe = job - from_task(arguments, first_task, [](const Task& task) { return task.first_job; });
  if (team.leads()) {
    state.cursor = {};
    state.stripe = stripe;
  }
  bool failed = false;
  for (int index = first_task;; ++index) {
    load_task(team, arguments, index);
    const bool ready =
        from_task(arguments, index, [&](const Task& task) { return prepare_small(team, task, stripe); });
    failed = !run_small_stages(team, device::barrier_and(team.barrier(), ready));
    if (failed || state.task.last) break;
    device::barrier(team.barrier());
  }
  end_job(team, arguments, first_task, failed);
}

}  // namespace tutti::cuda
