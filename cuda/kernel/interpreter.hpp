// The interpreter runs any program. All threads of a team take every branch here together, and nothing waits
// in one place: a team polls its job's lanes in turn, and its jobs in turn if it has several. So a launch
// needs only its own blocks to be resident, however few they are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/job.hpp"
#include "cuda/kernel/move.hpp"
#include "cuda/kernel/uneven.hpp"

namespace tutti::cuda {

// ---- One task ----

// Called by one thread after a turn in which the lanes in `moved` ran their stages.
TUTTI_DEVICE void advance(TeamState& state, unsigned moved) {
  end_wait(state);
  TUTTI_NO_UNROLL
  for (int lane = 0; moved != 0; ++lane, moved >>= 1) {
    if ((moved & 1) == 0) continue;
    LaneCursor at = state.cursor.lanes[lane];
    const Stage& stage = state.stages[lane].stage;
    if (++at.repeat == stage.repeats) at = {at.tile, at.word + stage.words, 0};
    if (at.word == state.task.lanes[lane].words) at = {at.tile + state.task.stripes, 0, 0};
    state.cursor.lanes[lane] = at;
  }
}

// A set of lanes, with a bit for each.
using Lanes = unsigned;
TUTTI_DEVICE bool has(Lanes lanes, int lane) { return (lanes >> lane & 1) != 0; }

// The lanes that have a stage to run, and wait for no other lane. None are left only when the task is
// finished.
TUTTI_DEVICE Lanes lanes_at_work(const TeamState& state) {
  Lanes lanes = 0;
  TUTTI_NO_UNROLL
  for (int lane = 0; lane < state.task.lane_count; ++lane) {
    const std::uint64_t tile = state.cursor.lanes[lane].tile;
    const int after = state.task.lanes[lane].after;
    if (tile < state.task.tiling.tiles && (after < 0 || state.cursor.lanes[after].tile > tile))
      lanes |= 1U << lane;
  }
  return lanes;
}

// Calls visit(operand, lane) for every team.threads-th operand from `first` that belongs to one of the lanes.
template <typename Visit>
TUTTI_DEVICE void for_operands(const Team& team, int first, Lanes lanes, Visit visit) {
  TUTTI_NO_UNROLL
  for (int operand = first; operand < team.task().operands; operand += team.threads) {
    if (const int lane = team.lane_of(operand); has(lanes, lane)) visit(operand, lane);
  }
}

// Looks once at the peers of all the lanes together, and returns the lanes whose stages can start.
template <bool uneven>
TUTTI_DEVICE Lanes start_stages(const Team& team, Lanes lanes, Lanes prepared) {
  Lanes waiting = 0;
  for_operands(team, team.first_watched(), lanes, [&](int watched, int lane) {
    const Operand operand = has(prepared, lane) ? team.operand(watched)
                            : uneven            ? prepare_uneven(lane, watched)
                                                : prepare(team, lane, watched);
    if (!poll(team.first_operand + watched, operand, header_for<uneven>(team.state(), operand)))
      waiting |= 1U << lane;
  });
  Lanes ready = 0;
  TUTTI_NO_UNROLL
  for (int lane = 0; lanes >> lane != 0; ++lane) {
    if (has(lanes, lane) && device::barrier_and(team.barrier(), !has(waiting, lane))) ready |= 1U << lane;
  }
  if (!team.task().ll) return ready;
  for_operands(team, team.first_watched(), ready, [&](int watched, int /*lane*/) {
    const Operand operand = team.operand(watched);
    if (team.is_ll(watched)) announce(operand, header_for<uneven>(team.state(), operand));
  });
  return ready;
}

template <bool uneven>
TUTTI_DEVICE void move_data(int lane) {
  const auto stage = [&]() -> const Stage& { return own_team().state().stages[lane].stage; };
  if (stage().sources == 1) return uneven && !stage().is_wide ? copy_uneven_stage(lane) : copy_stage(lane);
  TUTTI_NO_UNROLL
  for (int move = 0; move < stage().moves; ++move) reduce_move(lane, move);
}

// Publishes the lanes' stages. The first threads do that, and fence after the barrier, so the last ones can
// prepare the next stages meanwhile.
template <bool uneven>
TUTTI_DEVICE void end_stages(const Team& team, Lanes lanes) {
  TeamState& state = team.state();
  Release pending;
  for_operands(team, team.thread, lanes, [&](int index, int lane) {
    const Operand operand = team.operand(index);
    if (!operand.published) return;
    complete(operand, fifo_end_of(state.task, state.stripe, operand.fifo_end));
    if (team.is_ll(index)) return;
    release(pending);
    const Stage& stage = state.stages[lane].stage;
    pending = prepare_release(operand, header_for<uneven>(state, operand), stage.is_wide ? stage.moves : 1);
  });
  if (team.first_watched() == 0) advance(state, lanes);
  device::barrier(team.barrier());
  release(pending);
}

// Runs the next stage of each lane whose peers are ready, and then tells all those peers with one fence.
template <bool uneven>
TUTTI_DEVICE Outcome take_turn(Lanes& prepared) {
  const Lanes at_work = lanes_at_work(own_team().state());
  if (at_work == 0) return Outcome::finished;
  const Lanes ready = start_stages<uneven>(own_team(), at_work, prepared);
  prepared = at_work & ~ready;
  if (ready == 0) return Outcome::stuck;
  TUTTI_NO_UNROLL
  for (int lane = 0; ready >> lane != 0; ++lane) {
    if (has(ready, lane)) move_data<uneven>(lane);
  }
  const Team team = own_team();
  if (device::barrier_or(team.barrier(), own_stall() != Stall::none) && has_given_up())
    return Outcome::failed;
  end_stages<uneven>(team, ready);
  return Outcome::moved;
}

// Waits for all the queue's jobs to arrive at the task. The jobs that are late report their own waits.
TUTTI_DEVICE_OUTLINED Outcome await_earlier_tasks() {
  const Team team = own_team();
  const Task& task = team.task();
  if (team.state().queue_has_failed) return Outcome::failed;
  for (;; device::pause()) {
    const bool all_arrived = team.leads() && device::load_acquire(&task.queue->arrivals) >=
                                                 std::uint32_t{task.barrier} * task.jobs;
    if (device::barrier_or(team.barrier(), all_arrived)) return Outcome::finished;
    const bool stops = team.leads() && check_is_due(team.state().cursor, device::nanoseconds() | 1) &&
                       must_stop(team.state());
    if (device::barrier_or(team.barrier(), stops)) return Outcome::failed;
    if (team.state().has_several_jobs) return Outcome::stuck;
  }
}

// A job that shares its team returns as soon as it would have to wait. Uneven tasks have a copy of this code,
// so that the others pay nothing for them.
template <bool uneven>
TUTTI_DEVICE Outcome take_turns() {
  Lanes prepared = 0;
  for (unsigned polls = 1;; ++polls) {
    const Outcome outcome = take_turn<uneven>(prepared);
    if (outcome == Outcome::moved) continue;
    if (outcome != Outcome::stuck) return outcome;
    const Team team = own_team();
    const bool shares_team = team.state().has_several_jobs;
    if ((shares_team || polls % kPollsPerReview == 0) && must_give_up(team, team.task().operands, prepared))
      return Outcome::failed;
    if (shares_team) return Outcome::stuck;
    device::pause();
  }
}

TUTTI_DEVICE Outcome run_task() {
  if (own_team().state().queue_has_failed) return Outcome::failed;
  return own_team().task().uneven_blocks != 0 ? take_turns<true>() : take_turns<false>();
}

// ---- A team's jobs ----

TUTTI_DEVICE Cursor* saved_cursor(const Task& task, int stripe) {
  return device::global(device::global(task.comm)->cursors + (task.first_slot + stripe));
}

// Points the job's cursor at the start of a task. Only thread 0 calls this.
TUTTI_DEVICE void start_task(TeamState& state, int index) {
  state.starts_task = true;
  state.cursor.task = index;
  TUTTI_UNROLL
  for (LaneCursor& lane : state.cursor.lanes) lane = {static_cast<std::uint64_t>(state.stripe), 0, 0};
}

// Resumes the first of the team's jobs from `job` on that has not ended, or returns false. Only thread 0
// calls this.
TUTTI_DEVICE bool take_job(const Team& team, const Arguments& arguments, int job) {
  TeamState& state = team.state();
  for (;; job += arguments.teams * device::block_count()) {
    if (job >= arguments.jobs) {
      if (state.all_ended) return false;
      job = first_job_of(team);
      state.is_first_pass = false;
      state.all_ended = true;
    }
    const int index = first_task_of(arguments, job);
    state.job = job;
    state.stripe = job - from_task(arguments, index, [](const Task& task) { return task.first_job; });
    if (state.is_first_pass) {
      state.cursor = {};
      start_task(state, index);
      return true;
    }
    state.cursor =
        *from_task(arguments, index, [&](const Task& task) { return saved_cursor(task, state.stripe); });
    state.starts_task = false;
    if (!state.cursor.done) return true;
  }
}

// Numbers the task's call and, if it must wait for earlier tasks, counts this job as having ended those.
TUTTI_DEVICE void enter_task(TeamState& state, const Task& task) {
  number_call(state, task, load_queue(task), state.starts_task);
  if (task.barrier == 0 || !state.starts_task) return;
  device::fence();
  device::fetch_add(&task.queue->arrivals, 1);
}

TUTTI_DEVICE void save_cursor(TeamState& state, bool ends) {
  state.cursor.done = ends;
  state.all_ended = state.all_ended && ends;
  *saved_cursor(state.task, state.stripe) = state.cursor;
}

TUTTI_DEVICE void interpret(const Arguments& arguments) {
  const int all_teams = arguments.teams * device::block_count();
  if (const Team team = own_team(); team.leads()) {
    team.state().is_first_pass = team.state().all_ended = true;
    team.state().has_several_jobs = first_job_of(team) + all_teams < arguments.jobs;
    take_job(team, arguments, first_job_of(team));
  }
  for (bool has_task = true;;) {
    Team team = own_team();
    if (!device::barrier_and(team.barrier(), has_task)) return;
    const int index = team.state().cursor.task;
    load_task(team, arguments, index);
    if (team.state().starts_task) load_blocks(team, arguments, index);
    if (team.leads()) from_task(arguments, index, [&](const Task& task) { enter_task(team.state(), task); });
    device::barrier(team.barrier());
    Outcome outcome = team.task().barrier != 0 ? await_earlier_tasks() : Outcome::finished;
    if (outcome == Outcome::finished) outcome = run_task();

    team = own_team();
    TeamState& state = team.state();
    const bool goes_on = outcome == Outcome::finished && !state.task.last;
    const bool ends = !goes_on && outcome != Outcome::stuck;
    if (team.leads() && !goes_on && state.has_several_jobs) save_cursor(state, ends);
    // The barrier also puts the last releases before the end of the job, which a proxy relies on.
    device::barrier(team.barrier());
    if (ends) end_job(team, arguments, state.cursor.task, outcome == Outcome::failed);
    if (team.leads() && goes_on) start_task(state, state.cursor.task + 1);
    has_task = !team.leads() || goes_on || take_job(team, arguments, state.job + all_teams);
    if (outcome == Outcome::stuck) device::pause();
  }
}

}  // namespace tutti::cuda
