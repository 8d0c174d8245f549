#include "cuda/kernel/interpreter.hpp"
#include "cuda/kernel/small.hpp"

namespace tutti::cuda {

TUTTI_KERNEL(run_schedules, kMaxThreads, Arguments, arguments) {
  if (arguments.fills_table) {
    const int thread = device::thread_index();
    if (thread < arguments.task_count) *device::global(arguments.table + thread) = arguments.tasks[thread];
    return;
  }
  const Team team = join_team(arguments);
  if (first_job_of(team) >= arguments.jobs) return;
  arguments.is_small ? run_small_job(team, arguments) : interpret(arguments);
}

const void* kernel() { return reinterpret_cast<const void*>(run_schedules); }

}  // namespace tutti::cuda
