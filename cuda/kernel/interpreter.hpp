// The interpreter runs any program. All threads of a team take every branch here together, and nothing waits
// in one place: a team polls its job's lanes in turn, and its jobs in turn if it has several. So a launch
// needs only its own blocks to be resident, however few they are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/job.hpp"
#include "cuda/kernel/move.hpp"

namespace tutti::cuda {

// ---- One task ----

// Called by thread 0 after a turn in which the lanes in `moved` ran their stages.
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

// Whether the lane's next stage can start. `prepared` has a bit for each lane whose operands are current.
TUTTI_DEVICE Outcome try_to_start(const Team& team, int lane, unsigned& prepared) {
  const TeamState& state = team.state();
  const Task& task = state.task;
  const LaneCursor at = state.cursor.lanes[lane];
  if (at.tile >= task.tiling.tiles) return Outcome::finished;
  if (const int after = task.lanes[lane].after; after >= 0 && state.cursor.lanes[after].tile <= at.tile)
    return Outcome::stuck;
  if ((prepared >> lane & 1) == 0) prepare(team, lane, at);
  prepared |= 1U << lane;
  if (!device::barrier_and(team.barrier(), poll_all(team, lane))) return Outcome::stuck;
  if (task.ll) announce_all(team, lane);
  return Outcome::moved;
}

// Runs the next stage of each lane whose peers are ready, and then tells all those peers with one fence.
TUTTI_DEVICE Outcome take_turn(unsigned& prepared) {
  constexpr unsigned kStuck = 1U << kMaxLanes;
  unsigned moved = 0;  // a bit for each lane, and kStuck
  TUTTI_NO_UNROLL
  for (int lane = 0; lane < own_team().task().lane_count; ++lane) {
    const Team team = own_team();
    const Outcome outcome = try_to_start(team, lane, prepared);
    if (outcome == Outcome::stuck) moved |= kStuck;
    if (outcome != Outcome::moved) continue;
    moved |= 1U << lane;
    move_data(team.state().stages[lane].stage, lane);
  }
  if (moved % kStuck == 0) return moved == 0 ? Outcome::finished : Outcome::stuck;
  const Team team = own_team();
  if (!end_moves(team)) return Outcome::failed;
  publish_all(team, moved);
  if (team.leads()) advance(team.state(), moved % kStuck);
  device::barrier(team.barrier());
  prepared &= ~moved;
  return Outcome::moved;
}

// A job that shares its team returns as soon as it would have to wait.
TUTTI_DEVICE_OUTLINED Outcome run_task(bool shares_team) {
  if (own_team().state().queue_has_failed) return Outcome::failed;
  unsigned prepared = 0;
  for (unsigned polls = 1;; ++polls) {
    const Outcome outcome = take_turn(prepared);
    if (outcome == Outcome::moved) continue;
    if (outcome != Outcome::stuck) return outcome;
    const Team team = own_team();
    if ((shares_team || polls % kPollsPerReview == 0) && must_give_up(team, team.task().operands, prepared))
      return Outcome::failed;
    if (shares_team) return Outcome::stuck;
    device::pause();
  }
}

// ---- A team's jobs ----

TUTTI_DEVICE Cursor* saved_cursor(const Task& task, int stripe) {
  return device::global(device::global(task.comm)->cursors + (task.first_slot + stripe));
}

// Called by thread 0.
TUTTI_DEVICE void start_task(TeamState& state, int index) {
  state.starts_task = true;
  state.cursor.task = index;
  TUTTI_UNROLL
  for (LaneCursor& lane : state.cursor.lanes) lane = {static_cast<std::uint64_t>(state.stripe), 0, 0};
}

// Called by thread 0. Takes up the first of the team's jobs from `job` on that has not ended, if there is
// one.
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

TUTTI_DEVICE void interpret(const Arguments& arguments) {
  const int all_teams = arguments.teams * device::block_count();
  const auto shares_team = [&](const Team& team) { return first_job_of(team) + all_teams < arguments.jobs; };
  if (const Team team = own_team(); team.leads()) {
    team.state().is_first_pass = team.state().all_ended = true;
    take_job(team, arguments, first_job_of(team));
  }
  for (bool has_task = true;;) {
    Team team = own_team();
    if (!device::barrier_and(team.barrier(), has_task)) return;
    const int index = team.state().cursor.task;
    load_task(team, arguments, index);
    if (team.leads())
      from_task(arguments, index, [&](const Task& task) {
        number_call(team.state(), task, load_queue(task), team.state().starts_task);
      });
    device::barrier(team.barrier());
    const Outcome outcome = run_task(shares_team(team));

    team = own_team();
    TeamState& state = team.state();
    const bool goes_on = outcome == Outcome::finished && !state.task.last;
    const bool ends = !goes_on && outcome != Outcome::stuck;
    if (team.leads() && !goes_on && shares_team(team)) {
      state.cursor.done = ends;
      state.all_ended = state.all_ended && ends;
      *saved_cursor(state.task, state.stripe) = state.cursor;
    }
    ends ? end_job(team, arguments, state.cursor.task, outcome == Outcome::failed)
         : device::barrier(team.barrier());
    if (team.leads() && goes_on) start_task(state, state.cursor.task + 1);
    has_task = !team.leads() || goes_on || take_job(team, arguments, state.job + all_teams);
    if (outcome == Outcome::stuck) device::pause();
  }
}

}  // namespace tutti::cuda
