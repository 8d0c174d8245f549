#include "cuda/kernel/interpreter.hpp"
#include "cuda/kernel/small.hpp"

namespace tutti::cuda {

TUTTI_KERNEL(run_schedules, kMaxThreads, Arguments, arguments) {
  if (arguments.fills_table) {
    // Uneven blocks may lie among the tasks, so padding is copied too.
    const auto chunks = static_cast<int>(arguments.task_count * sizeof(Task) / kChunkBytes);
    for (int chunk = device::thread_index(); chunk < chunks; chunk += device::thread_count())
      device::store16(reinterpret_cast<Chunk*>(arguments.table) + chunk,
                      reinterpret_cast<const Chunk*>(arguments.tasks)[chunk]);
    return;
  }
  const Team team = join_team(arguments);
  if (first_job_of(team) >= arguments.jobs) return;
  arguments.is_small ? run_small_job(team, arguments) : interpret(arguments);
}

const void* kernel() { return reinterpret_cast<const void*>(run_schedules); }

}  // namespace tutti::cuda
