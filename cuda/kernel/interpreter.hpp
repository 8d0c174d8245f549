// Device code that runs programs. All threads of a team take every branch here together, and nothing waits in
// one place: a team polls its job's lanes in turn, and its jobs in turn if it has several. So a launch needs
// only its own blocks to be resident, however few they are.
#pragma once

#include <cstddef>
#include <cstdint>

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

// Follows a move in which some thread waited long for LL data. True if one gave up.
TUTTI_DEVICE_OUTLINED bool ends_in_failure(Team team) {
  const Stall stall = own_stall();
  own_stall() = Stall::none;
  if (team.leads()) team.state().cursor.reported = true;
  return device::barrier_or(team.barrier(), stall == Stall::gave_up);
}

// Runs the next stage of each lane whose peers are ready, and then tells all those peers with one fence.
// `prepared` has a bit for each lane whose operands are current.
TUTTI_DEVICE Outcome take_turn(const Team& team, Queue queue, unsigned& prepared) {
  TeamState& state = team.state();
  const Task& task = state.task;
  const auto call = [&] { return numbered(task.header, queue.number + task.position + 1); };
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
    if (!device::barrier_and(team.barrier(), poll(team, lane, call()) && queue.failed == 0)) continue;
    const ActiveStage active = device::load_record(state.stages[lane]);
    if (task.ll) announce(team, first, active.stage.operands(), call());
    move_data(team, first, active);
    moved |= 1U << lane;
  }
  if (moved == 0) return finished ? Outcome::finished : Outcome::stuck;
  if (device::barrier_or(team.barrier(), own_stall() != Stall::none) && ends_in_failure(team))
    return Outcome::failed;
  publish_all(team, moved, call());
  if (team.leads()) advance(state, moved);
  device::barrier(team.barrier());
  prepared &= ~moved;
  return Outcome::moved;
}

// A job that shares its team returns as soon as it would have to wait.
TUTTI_DEVICE Outcome run_task(const Team& team, Queue queue, bool shares_team) {
  constexpr unsigned kPollsPerReview = 64;
  unsigned prepared = 0;
  for (unsigned polls = 1;; ++polls) {
    const Outcome outcome = take_turn(team, queue, prepared);
    if (outcome == Outcome::moved) continue;
    if (outcome != Outcome::stuck) return outcome;
    if (queue.failed != 0) return Outcome::failed;
    if ((shares_team || polls % kPollsPerReview == 0) &&
        device::barrier_or(team.barrier(), team.leads() && review_wait(team, prepared)))
      return Outcome::failed;
    if (shares_team) return Outcome::stuck;
    device::pause();
  }
}

// ---- One job ----

// Reads a task through `read`. The two branches keep the arguments in constant memory, where they are
// fastest.
template <typename Read>
TUTTI_DEVICE auto from_task(const Arguments& arguments, int index, Read read) {
  return arguments.table ? read(*device::global<const Task>(arguments.table + index))
                         : read(arguments.tasks[index]);
}

// The next barrier publishes the copy.
TUTTI_DEVICE void load_task(const Team& team, const Arguments& arguments, int index) {
  if (team.thread >= static_cast<int>(sizeof(Task) / kChunkBytes)) return;
  reinterpret_cast<Chunk*>(&team.state().task)[team.thread] = from_task(
      arguments, index, [&](const Task& task) { return reinterpret_cast<const Chunk*>(&task)[team.thread]; });
}

// The first task of the queue that the job belongs to.
TUTTI_DEVICE int first_task_of(const Arguments& arguments, int job) {
  int first = 0;
  for (int last = arguments.task_count - 1; first < last;) {
    const int middle = (first + last) / 2;
    if (from_task(arguments, middle, [](const Task& task) { return task.first_job + task.jobs; }) <= job) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first;
}

TUTTI_DEVICE Cursor* saved_cursor(const Task& task, int stripe) {
  return device::global(device::global(task.comm)->cursors + (task.first_slot + stripe));
}

// All bits set is NaN in every float type, so a call that failed cannot pass for a result.
TUTTI_DEVICE void fill_outputs(const Team& team, const Arguments& arguments, int index) {
  for (bool last = false; !last; ++index) {
    load_task(team, arguments, index);
    device::barrier(team.barrier());
    const Task& task = team.task();
    const bool is_one_block = input_per_rank(task.kind) && !output_per_rank(task.kind);
    const std::uint64_t bytes = is_one_block ? task.tiling.block : task.tiling.total;
    TUTTI_NO_UNROLL
    for (std::uint64_t at = team.thread * kChunkBytes; task.output && at < bytes;
         at += team.threads * kChunkBytes)
      store_up_to(task.output + at, bytes - at < kChunkBytes ? bytes - at : kChunkBytes, {~0ULL, ~0ULL});
    last = task.last;
    device::barrier(team.barrier());
  }
}

// Called by thread 0. True if the job is the last to leave a queue in which any job has failed. Only then can
// the outputs be filled, since until then another job may be reading one as its input.
TUTTI_DEVICE bool leave_queue(TeamState& state, bool failed) {
  constexpr std::uint32_t kFailure = 1 << 16;
  const Task& task = state.task;
  end_wait(state);
  std::uint32_t left = failed ? kFailure + 1 : 1;
  if (task.jobs > 1) {
    if (failed || task.counted) device::fence();
    left += device::fetch_add(&task.queue->left, left);
    if (left % kFailure != task.jobs) return false;
    device::store_relaxed(&task.queue->left, 0U);
  }
  failed = left > kFailure;
  if (failed || task.counted) device::fence();
  Queue& queue = *device::global(task.queue);
  queue.number = state.number;
  queue.failed = failed ? 1 : 0;
  if (task.counted) device::store_release(&status_of(state, 0)->counted_launches, ++queue.counted_launches);
  return failed;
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
    const Queue* shared_queue = from_task(arguments, index, [](const Task& task) { return task.queue; });
    Queue queue;
    queue.number = *device::global(&shared_queue->number);
    queue.failed = *device::global(&shared_queue->failed);
    load_task(team, arguments, index);
    if (team.leads()) {
      state.stripe = stripe;
      TUTTI_UNROLL
      for (LaneCursor& lane : state.cursor.lanes) {
        if (starts) lane = {static_cast<std::uint64_t>(stripe), 0, 0};
      }
    }
    device::barrier(team.barrier());
    if (team.leads()) {
      state.number = queue.number + state.task.position + 1;
      if (starts && stripe == 0 && is_collective(state.task.kind)) report_start(state);
    }
    outcome = run_task(team, queue, shares_team);
    if (outcome != Outcome::finished || state.task.last) break;
    device::barrier(team.barrier());
  }
  const bool ends = outcome != Outcome::stuck;
  const bool fills = team.leads() && ends && leave_queue(state, outcome == Outcome::failed);
  if (team.leads() && shares_team) {
    state.cursor.task = index;
    state.cursor.done = ends;
    *saved_cursor(state.task, stripe) = state.cursor;
  }
  if (!device::barrier_or(team.barrier(), fills)) return ends;
  fill_outputs(team, arguments, first_task);
  return true;
}

TUTTI_DEVICE void run_block(const Arguments& arguments) {
  if (arguments.fills_table) {
    const int thread = device::thread_index();
    if (thread < arguments.task_count) *device::global(arguments.table + thread) = arguments.tasks[thread];
    return;
  }
  const Team team = own_team(arguments);
  const int first_job = team.index * device::block_count() + device::block_index();
  const int all_teams = arguments.teams * device::block_count();
  const bool shares_team = first_job + all_teams < arguments.jobs;
  own_stall() = Stall::none;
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
