// The kernel. A team that has several jobs runs each until it would have to wait, and then the next. So a
// launch needs only its own blocks to be resident, however few they are.
#include "cuda/kernel/interpreter.hpp"
#include "cuda/kernel/small.hpp"

namespace tutti::cuda {
namespace {

// Starts a task, or goes on with it. Returns when it has ended, or would have to wait.
TUTTI_DEVICE Outcome run_task(const Arguments& arguments, int index, int stripe, bool starts,
                              bool shares_team) {
  const Team team = own_team();
  TeamState& state = team.state();
  load_task(team, arguments, index);
  if (team.leads()) state.stripe = stripe;
  if (arguments.is_small) {
    const bool ready =
        from_task(arguments, index, [&](const Task& task) { return prepare_small(team, task, stripe); });
    return run_small(device::barrier_and(team.barrier(), ready));
  }
  if (team.leads()) {
    from_task(arguments, index,
              [&](const Task& task) { number_call(state, task, load_queue(task), starts); });
    TUTTI_UNROLL
    for (LaneCursor& lane : state.cursor.lanes) {
      if (starts) lane = {static_cast<std::uint64_t>(stripe), 0, 0};
    }
  }
  device::barrier(team.barrier());
  return interpret(shares_team);
}

// True if the job has ended.
TUTTI_DEVICE bool run_job(const Arguments& arguments, int job, bool is_new, bool shares_team) {
  int index = first_task_of(arguments, job);
  const int stripe = job - from_task(arguments, index, [](const Task& task) { return task.first_job; });
  if (const Team team = own_team(); !is_new) {
    const Cursor* saved =
        from_task(arguments, index, [&](const Task& task) { return saved_cursor(task, stripe); });
    if (saved->done) return true;
    index = saved->task;
    if (team.leads()) team.state().cursor = *saved;
  } else if (team.leads()) {
    team.state().cursor = {};
  }
  Outcome outcome = Outcome::finished;
  for (bool starts = is_new;; starts = true, ++index) {
    outcome = run_task(arguments, index, stripe, starts, shares_team);
    if (outcome != Outcome::finished || own_team().task().last) break;
    device::barrier(own_team().barrier());
  }

  const Team team = own_team();
  TeamState& state = team.state();
  const bool ends = outcome != Outcome::stuck;
  const int first_task = index - state.task.position;
  const bool fills = team.leads() && ends && leave_queue(state, outcome == Outcome::failed);
  if (team.leads() && shares_team) {
    state.cursor.task = index;
    state.cursor.done = ends;
    *saved_cursor(state.task, state.stripe) = state.cursor;
  }
  if (device::barrier_or(team.barrier(), fills)) fill_outputs(team, arguments, first_task);
  return ends;
}

}  // namespace

TUTTI_KERNEL(run_schedules, kMaxThreads, Arguments, arguments) {
  if (arguments.fills_table) {
    const int thread = device::thread_index();
    if (thread < arguments.task_count) *device::global(arguments.table + thread) = arguments.tasks[thread];
    return;
  }
  join_team(arguments);
  const int all_teams = arguments.teams * device::block_count();
  const auto first_job = [] { return own_team().index * device::block_count() + device::block_index(); };
  const bool shares_team = first_job() + all_teams < arguments.jobs;
  for (bool is_new = true;; is_new = false) {
    bool all_ended = true;
    TUTTI_NO_UNROLL
    for (int job = first_job(); job < arguments.jobs; job += all_teams)
      all_ended = run_job(arguments, job, is_new, shares_team) && all_ended;
    if (all_ended) return;
    device::pause();
  }
}

const void* kernel() { return reinterpret_cast<const void*>(run_schedules); }

}  // namespace tutti::cuda
