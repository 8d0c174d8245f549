// The small-message path. It runs a short program on one tile, with the operands of all its stages prepared
// at once. With LL messages it takes one barrier for each stage and no fence. It sends the same messages as
// the interpreter, so each rank takes it or not as its own launch allows.
//
// No FIFO carries more of the call's messages than it has slots, so no peer needs a credit for one of them,
// and all credits are returned at the end.
#pragma once

#include <cstdint>

#include "cuda/kernel/job.hpp"
#include "cuda/kernel/move.hpp"

namespace tutti::cuda {

// What the first poll has found.
struct FirstPoll {
  Operand operand;  // what this thread watches in the first stage, if anything
  Header call;
  bool ll;
  bool ready;
};

// Reads the task where the launch put it, as its copy in shared memory comes only with the first barrier.
TUTTI_DEVICE FirstPoll prepare_small(const Team& team, const Task& task, int stripe) {
  TeamState& state = team.state();
  const Queue queue = load_queue(task);
  const auto* stages = reinterpret_cast<const Stage*>(task.program + task.small.first_word);
  const int watched = team.first_watched();
  const bool has_tile = static_cast<std::uint64_t>(stripe) < task.tiling.tiles;
  const bool watches = watched < task.small.operands;
  OperandSpec spec;
  if (watches) spec = load_global(reinterpret_cast<const OperandSpec*>(stages + kSmallStages) + watched);
  const Stage stage = load_global(stages + (team.thread < kSmallStages ? team.thread : 0));
  const auto pitch = static_cast<std::uint32_t>(task.tiling.pitch(stripe));
  if (team.thread < kSmallStages) device::store_record(state.stages[team.thread], {stage, pitch});
  if (team.leads()) {
    state.small_stages = has_tile ? task.small.stages : 0;
    number_call(state, task, queue, true);
  }
  FirstPoll first{{}, numbered(task.header, number_of(task, queue)), task.ll, queue.failed == 0};
  if (!watches) return first;

  const bool is_peer = spec.where == Where::peer && has_tile;
  // The block is located while the FIFO's end is on its way.
  FifoEnd end;
  if (is_peer) end = load_global(fifo_end_of(task, stripe, spec.index));
  Located located = locate_block(task, spec.where == Where::input, is_peer ? 0 : spec.index, stripe);
  if (is_peer) located = locate_slot(end, spec, task.ll, pitch);
  share(team.first_operand + watched, located);
  if (watched >= task.small.first_operands) return first;
  first.operand = located.operand;
  first.ready = poll(team.first_operand + watched, first.operand, first.call) && first.ready;
  return first;
}

// The operand that this thread watches in a stage, if any.
TUTTI_DEVICE Operand watched_in(const Team& team, int stage_index) {
  const Stage stage = device::load_record(team.state().stages[stage_index].stage);
  const int watched = team.first_watched();
  if (watched < stage.first_operand || watched >= stage.first_operand + stage.operands()) return {};
  return team.operand(watched);
}

// Polls for a while, with no barrier to slow it. True if the operand is ready.
TUTTI_DEVICE bool await(const Team& team, const Operand& operand) {
  if (!operand.awaited) return true;
  const Header call = header_in(team.state());
  TUTTI_NO_UNROLL
  for (unsigned polls = 0; polls < kPollsPerReview; ++polls) {
    if (poll(team.first_operand + team.first_watched(), operand, call)) return true;
    device::pause();
  }
  return false;
}

// Waits for the peers of a stage, and announces its messages. False if the job must give up, as it must if a
// thread has given up on data that this stage could pass on.
TUTTI_DEVICE bool start_small_stage(const Team& team, int index) {
  const Operand operand = watched_in(team, index);
  for (bool ready = false;;) {
    ready = ready || (own_stall() != Stall::gave_up && await(team, operand));
    if (device::barrier_and(team.barrier(), ready)) break;
    const Stage& stage = team.state().stages[index].stage;
    if (must_give_up(team, stage.first_operand + stage.operands(), 1)) return false;
  }
  if (team.task().ll) announce(operand, header_in(team.state()));
  return true;
}

// Reads the credits while the last messages are in flight, so that the next call need not read them.
TUTTI_DEVICE void count_free_slots(const Team& team) {
  const TeamState& state = team.state();
  if (team.first_watched() >= state.task.small.operands) return;
  Operand& shared_operand = shared().operands[team.first_operand + team.first_watched()];
  const Operand operand = device::load_record(shared_operand);
  if (operand.is_source || operand.completes == 0) return;
  const std::uint64_t* credit =
      device::global(fifo_end_of(state.task, state.stripe, operand.fifo_end))->credit;
  const std::uint32_t unread = operand.message + 1 - static_cast<std::uint32_t>(device::load_acquire(credit));
  shared_operand.free_slots = unread < operand.depth ? operand.depth - unread : 0;
}

// A last stage that reduces into the output alone may start before its headers have been checked, which hides
// its start behind the flight of the data. Its result reaches no peer, and the call cannot succeed without
// the check.
TUTTI_DEVICE bool may_reduce_early(const Team& team, int index) {
  return team.task().ll && team.task().small.ends_locally &&
         team.state().stages[index].pitch <= team.threads * kLlUnitBytes;
}

// Reduces before the headers are checked. Returns false if the data was late, so that this thread's one unit
// is still to do.
TUTTI_DEVICE bool reduce_early(int index) {
  if (own_stall() != Stall::none) return false;
  own_stall() = Stall::trying;
  reduce_move(index, 0);
  const bool is_done = own_stall() == Stall::trying;
  own_stall() = Stall::none;
  return is_done;
}

// Counts the call's messages and returns its credits, if all threads vote that they are done.
TUTTI_DEVICE bool complete_small(const Team& team, bool vote) {
  const TeamState& state = team.state();
  const Operand operand =
      team.first_watched() < state.task.small.operands ? team.operand(team.first_watched()) : Operand{};
  FifoEnd* fifo_end = fifo_end_of(state.task, state.stripe, operand.fifo_end);
  if (!device::barrier_and(team.barrier(), vote)) return false;
  if (operand.published) complete(operand, fifo_end);
  return true;
}

TUTTI_DEVICE void run_small_stage(int index, bool has_moved_data) {
  if (!has_moved_data)
    own_team().state().stages[index].stage.sources == 1 ? copy_stage(index) : reduce_move(index, 0);
  if (const Team team = own_team(); !team.task().ll) {
    device::barrier(team.barrier());
    release(prepare_release(watched_in(team, index), header_in(team.state()), 1));
  }
}

// Runs the stages after the barrier that publishes them, and ends with a barrier. False if the job must give
// up.
TUTTI_DEVICE bool run_small_stages(bool first_has_started) {
  TUTTI_NO_UNROLL
  for (int index = 0; index < own_team().state().small_stages; ++index) {
    const bool is_last = index + 1 == own_team().state().small_stages;
    bool is_done = false;
    if (index > 0 && is_last) count_free_slots(own_team());
    if (index > 0 || !first_has_started) {
      if (const Team team = own_team(); is_last && may_reduce_early(team, index)) {
        device::barrier(team.barrier());  // in place, other warps may still be sending what this overwrites
        const bool ready = await(team, watched_in(team, index));
        is_done = reduce_early(index);
        if (complete_small(own_team(), ready && is_done)) return true;
      }
      if (!start_small_stage(own_team(), index)) return false;
    }
    run_small_stage(index, is_done);
  }
  while (!complete_small(own_team(), own_stall() == Stall::none)) {
    if (has_given_up()) return false;
  }
  return true;
}

TUTTI_DEVICE void run_small_job(Team team, const Arguments& arguments) {
  int index = first_task_of(arguments, first_job_of(team));
  int stripe =
      first_job_of(team) - from_task(arguments, index, [](const Task& task) { return task.first_job; });
  if (team.leads()) {
    team.state().cursor = {};
    team.state().stripe = stripe;
  }
  for (;; ++index) {
    load_task(team, arguments, index);
    const FirstPoll first =
        from_task(arguments, index, [&](const Task& task) { return prepare_small(team, task, stripe); });
    const bool ready = device::barrier_and(team.barrier(), first.ready);
    if (ready && first.ll) announce(first.operand, first.call);
    const bool failed = (!ready && team.state().queue_has_failed) || !run_small_stages(ready);
    team = own_team();
    if (failed) return end_job(team, arguments, index, true);
    const bool is_last = team.task().last;
    const bool is_alone = team.task().jobs == 1;
    if (team.leads()) end_wait(team.state());
    if (is_last && !is_alone) return end_job(team, arguments, index, false);
    if (is_last) {
      // No other job can have failed, so there is nothing to count and no output to fill.
      if (team.leads()) *device::global(&team.task().queue->number) = team.state().number;
      return;
    }
    stripe = team.state().stripe;  // reloaded, so that no register holds it while data moves
    device::barrier(team.barrier());
  }
}

}  // namespace tutti::cuda
