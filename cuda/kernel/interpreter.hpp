// Device code that runs programs. All threads of a team take every branch here together, and nothing waits in
// one place: a team polls its job's lanes in turn, and its jobs in turn if it has several. So a launch needs
// only its own blocks to be resident, however few they are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/job.hpp"
#include "cuda/kernel/move.hpp"

namespace tutti::cuda {

enum class Outcome : std::uint8_t { moved, stuck, finished, failed };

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

// Runs the next stage of each lane whose peers are ready, and then tells all those peers with one fence.
// `prepared` has a bit for each lane whose operands are current.
TUTTI_DEVICE Outcome take_turn(const Team& team, unsigned& prepared) {
  TeamState& state = team.state();
  const Task& task = state.task;
  const auto call = [&] { return numbered(task.header, state.number); };
  unsigned moved = 0;
  bool finished = true;
  TUTTI_NO_UNROLL
  for (int lane = 0; lane < task.lane_count; ++lane) {
    const LaneCursor at = state.cursor.lanes[lane];
    if (at.tile >= task.tiling.tiles) continue;
    finished = false;
    if (const int after = task.lanes[lane].after; after >= 0 && state.cursor.lanes[after].tile <= at.tile)
      continue;
    const int first = team.first_operand_of(lane);
    if ((prepared >> lane & 1) == 0) prepare(team, lane, at);
    prepared |= 1U << lane;
    if (!device::barrier_and(team.barrier(), poll_all(team, lane, call()))) continue;
    const ActiveStage active = device::load_record(state.stages[lane]);
    if (task.ll) announce_all(team, first, active.stage.operands(), call());
    move_data(team, first, active.stage, active.pitch, task.ll);
    moved |= 1U << lane;
  }
  if (moved == 0) return finished ? Outcome::finished : Outcome::stuck;
  if (device::barrier_or(team.barrier(), own_stall() != Stall::none) && has_given_up(team))
    return Outcome::failed;
  publish_all(team, moved, call());
  if (team.leads()) advance(state, moved);
  device::barrier(team.barrier());
  prepared &= ~moved;
  return Outcome::moved;
}

// A job that shares its team returns as soon as it would have to wait.
TUTTI_DEVICE_OUTLINED Outcome run_task(Team team, bool shares_team) {
  if (team.state().queue_has_failed) return Outcome::failed;
  unsigned prepared = 0;
  for (unsigned polls = 1;; ++polls) {
    const Outcome outcome = take_turn(team, prepared);
    if (outcome == Outcome::moved) continue;
    if (outcome != Outcome::stuck) return outcome;
    if ((shares_team || polls % kPollsPerReview == 0) &&
        device::barrier_or(team.barrier(), team.leads() && review_wait(team, team.task().operands, prepared)))
      return Outcome::failed;
    if (shares_team) return Outcome::stuck;
    device::pause();
  }
}

// ---- One job ----

TUTTI_DEVICE Cursor* saved_cursor(const Task& task, int stripe) {
  return device::global(device::global(task.comm)->cursors + (task.first_slot + stripe));
}

// Runs the job until it ends, or would have to wait while its team has other jobs. True if it has ended.
TUTTI_DEVICE bool run_job(const Team& team, const Arguments& arguments, int job, bool is_new,
                          bool shares_team) {
  TeamState& state = team.state();
  const int first_task = first_task_of(arguments, job);
  const int stripe = job - from_task(arguments, first_task, [](const Task& task) { return task.first_job; });
  int index = first_task;
  if (!is_new) {
    const Cursor* saved =
        from_task(arguments, index, [&](const Task& task) { return saved_cursor(task, stripe); });
    if (saved->done) return true;
    index = saved->task;
    if (team.leads()) state.cursor = *saved;
  } else if (team.leads()) {
    state.cursor = {};
  }
  Outcome outcome = Outcome::finished;
  for (bool starts = is_new;; starts = true, ++index) {
    load_task(team, arguments, index);
    if (team.leads()) {
      state.stripe = stripe;
      from_task(arguments, index,
                [&](const Task& task) { number_call(state, task, load_queue(task), starts); });
      TUTTI_UNROLL
      for (LaneCursor& lane : state.cursor.lanes) {
        if (starts) lane = {static_cast<std::uint64_t>(stripe), 0, 0};
      }
    }
    device::barrier(team.barrier());
    outcome = run_task(team, shares_team);
    if (outcome != Outcome::finished || state.task.last) break;
    device::barrier(team.barrier());
  }
  const bool ends = outcome != Outcome::stuck;
  if (team.leads() && shares_team) {
    state.cursor.task = index;
    state.cursor.done = ends;
    *saved_cursor(state.task, stripe) = state.cursor;
  }
  if (ends) {
    end_job(team, arguments, first_task, outcome == Outcome::failed);
  } else {
    device::barrier(team.barrier());
  }
  return ends;
}

TUTTI_DEVICE void run_jobs(const Team& team, const Arguments& arguments, int first_job) {
  const int all_teams = arguments.teams * device::block_count();
  const bool shares_team = first_job + all_teams < arguments.jobs;
  for (bool is_new = true;; is_new = false) {
    bool all_ended = true;
    TUTTI_NO_UNROLL
    for (int job = first_job; job < arguments.jobs; job += all_teams)
      all_ended = run_job(team, arguments, job, is_new, shares_team) && all_ended;
    if (all_ended) return;
    device::pause();
  }
}

}  // namespace tutti::cuda
