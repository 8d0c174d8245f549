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

// What the first poll has found.
struct FirstLook {
  Operand operand;  // that this thread tends in the first stage, if any
  Header call;
  bool ready;
};

// Reads the task where the launch put it, as its copy in shared memory comes only with the first barrier.
TUTTI_DEVICE FirstLook prepare_small(const Team& team, const Task& task, int stripe) {
  TeamState& state = team.state();
  const Queue queue = load_queue(task);
  const auto* stages = reinterpret_cast<const Stage*>(task.program + task.small_first_word);
  const int tended = team.first_tended();
  const bool has_tile = static_cast<std::uint64_t>(stripe) < task.tiling.tiles;
  const bool tends = tended < task.small_operands;
  OperandSpec spec;
  if (tends) spec = load_global(reinterpret_cast<const OperandSpec*>(stages + kSmallStages) + tended);
  const Stage stage =
      has_tile ? load_global(stages + (team.thread < kSmallStages ? team.thread : 0)) : Stage{};
  const auto pitch = static_cast<std::uint32_t>(task.tiling.pitch(stripe));
  if (team.thread < kSmallStages) device::store_record(state.stages[team.thread], {stage, pitch});
  if (team.leads()) number_call(state, task, queue, true);
  FirstLook look{{}, numbered(task.header, number_of(task, queue)), queue.failed == 0};
  if (!tends) return look;

  const bool is_peer = spec.where == Where::peer && has_tile;
  // The block is located while the FIFO's end is on its way.
  FifoEnd end;
  if (is_peer) end = load_global(fifo_end_of(task, stripe, spec.index));
  Located located = locate_block(task, spec.where == Where::input, is_peer ? 0 : spec.index, stripe);
  if (is_peer) located = locate_slot(end, spec, true, pitch);
  share(team.first_operand + tended, located);
  if (tended >= task.small_first_operands) return look;
  look.operand = located.operand;
  look.ready = poll(team.first_operand + tended, look.operand, look.call) && look.ready;
  return look;
}

// Waits for the peers of a stage, and announces its messages. False if the job must give up.
TUTTI_DEVICE bool start_small_stage(const Team& team, Stage stage) {
  const TeamState& state = team.state();
  const int index = team.first_operand + team.first_tended();
  const int past = stage.first_operand + stage.operands();
  Operand operand{};
  if (team.first_tended() >= stage.first_operand && team.first_tended() < past)
    operand = device::load_record(shared().operands[index]);
  const Header call = header_in(state);
  for (bool ready = false;;) {
    TUTTI_NO_UNROLL
    for (unsigned polls = 0; polls < kPollsPerReview && !ready; ++polls) {
      ready = poll(index, operand, call);
      if (!ready) device::pause();
    }
    if (device::barrier_and(team.barrier(), ready)) break;
    if (must_give_up(team, past, 1)) return false;
  }
  announce(operand, call);
  return true;
}

// Runs the stages after the barrier that publishes them. False if the job must give up.
TUTTI_DEVICE bool run_small_stages(bool first_has_started) {
  TUTTI_NO_UNROLL
  for (int index = 0; index < kSmallStages; ++index) {
    const Team team = own_team();
    const Stage stage = device::load_record(team.state().stages[index].stage);
    if (stage.sources == 0) break;
    if ((index > 0 || !first_has_started) && !start_small_stage(team, stage)) return false;
    move_data(stage, index);
  }
  const Team team = own_team();
  const TeamState& state = team.state();
  Operand operand{};
  if (team.first_tended() < state.task.small_operands)
    operand = device::load_record(shared().operands[team.first_operand + team.first_tended()]);
  if (!end_moves(team)) return false;
  if (operand.published) complete(operand, fifo_end_of(state.task, state.stripe, operand.fifo_end));
  return true;
}

TUTTI_DEVICE void run_small_job(Team team, const Arguments& arguments) {
  int index = first_task_of(arguments, first_job_of(team));
  const int stripe =
      first_job_of(team) - from_task(arguments, index, [](const Task& task) { return task.first_job; });
  if (team.leads()) {
    team.state().cursor = {};
    team.state().stripe = stripe;
  }
  for (;; ++index) {
    load_task(team, arguments, index);
    const FirstLook look =
        from_task(arguments, index, [&](const Task& task) { return prepare_small(team, task, stripe); });
    const bool ready = device::barrier_and(team.barrier(), look.ready);
    if (ready) announce(look.operand, look.call);
    const bool failed = (!ready && team.state().queue_has_failed) || !run_small_stages(ready);
    team = own_team();
    if (failed || team.task().last) return end_job(team, arguments, index, failed);
    if (team.leads()) end_wait(team.state());
    device::barrier(team.barrier());
  }
}

}  // namespace tutti::cuda
