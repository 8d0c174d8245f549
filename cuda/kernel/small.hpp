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
  const bool has_tile = static_cast<std::uint64_t>(stripe) < task.tiling.tiles;
  if (team.thread < kSmallStages)
    device::store_record(state.stages[team.thread],
                         {has_tile ? load_global(stages + team.thread) : Stage{}, pitch});
  if (team.leads()) number_call(state, task, queue, true);
  const int tended = team.first_tended();
  if (tended >= task.small_operands) return queue.failed == 0;
  if (!has_tile) {
    share(team.first_operand + tended, {});
    return true;
  }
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
  share(team.first_operand + tended, located);
  return (ready || !looks) && queue.failed == 0;
}

// Waits for the peers of a stage, unless they are known to be ready, and announces its messages. False if the
// job must give up.
TUTTI_DEVICE bool start_small_stage(const Team& team, Stage stage, bool ready) {
  const TeamState& state = team.state();
  const int index = team.first_operand + team.first_tended();
  const int past = stage.first_operand + stage.operands();
  Operand operand{};
  if (team.first_tended() >= stage.first_operand && team.first_tended() < past)
    operand = device::load_record(shared().operands[index]);
  const Header call = header_in(state);
  for (unsigned polls = 1; !ready; ++polls) {
    if (state.queue_has_failed) return false;
    if (poll(index, operand, call)) operand.awaited = nullptr;
    if (device::barrier_and(team.barrier(), !operand.awaited)) break;
    if (polls % kPollsPerReview == 0 && must_give_up(team, past, 1)) return false;
    device::pause();
  }
  announce(operand, call);
  return true;
}

// `ready` is the outcome of the first poll.
TUTTI_DEVICE Outcome run_small(bool ready) {
  TUTTI_NO_UNROLL
  for (int index = 0; index < kSmallStages; ++index) {
    const Team team = own_team();
    const Stage stage = device::load_record(team.state().stages[index].stage);
    if (stage.sources == 0) break;
    if (!start_small_stage(team, stage, ready && index == 0)) return Outcome::failed;
    move_data(team, index);
  }
  const Team team = own_team();
  TeamState& state = team.state();
  if (!end_moves(team) || state.queue_has_failed) return Outcome::failed;
  if (team.first_tended() < state.task.small_operands) {
    const Operand operand = device::load_record(shared().operands[team.first_operand + team.first_tended()]);
    if (operand.published) complete(operand, fifo_end_of(state.task, state.stripe, operand.fifo_end));
  }
  if (team.leads()) end_wait(state);
  return Outcome::finished;
}

}  // namespace tutti::cuda
