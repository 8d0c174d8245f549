#include "cuda/kernel/interpreter.hpp"
#include "cuda/kernel/small.hpp"

namespace tutti::cuda {

TUTTI_KERNEL(run_schedules, kMaxThreads, Arguments, arguments) {
  if (arguments.fills_table) {
    const int thread = device::thread_index();
    if (thread < arguments.task_count) *device::global(arguments.table + thread) = arguments.tasks[thread];
    return;
  }
  const Team team = own_team(arguments);
  const int first_job = team.index * device::block_count() + device::block_index();
  if (first_job >= arguments.jobs) return;
  own_stall() = Stall::none;
  arguments.is_small ? run_small_job(team, arguments, first_job) : run_jobs(team, arguments, first_job);
}

const void* kernel() { return reinterpret_cast<const void*>(run_schedules); }

}  // namespace tutti::cuda
