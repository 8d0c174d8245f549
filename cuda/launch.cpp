// Divides the tasks of one launch into jobs, and the GPU's threads into teams that run them.
#include <algorithm>
#include <bit>
#include <cstring>

#include "cuda/gpu_engine.hpp"

namespace tutti::cuda {
namespace {

constexpr std::uint64_t kTinyTileBytes = 1024;
constexpr int kFillingThreads = 256;  // enough that each copies one chunk to the table

// Gives each queue as many jobs as its largest task has work for. Returns the number of jobs.
int assign_jobs(std::span<Task> tasks) {
  int jobs = 0;
  for (auto first = tasks.begin(); first != tasks.end();) {
    const std::span queue(first, std::find_if(first, tasks.end(),
                                              [&](const Task& task) { return task.queue != first->queue; }));
    const std::uint16_t widest = std::ranges::max_element(queue, {}, &Task::jobs)->jobs;
    std::uint16_t barriers = 0;
    for (Task& task : queue) {
      task.first_job = jobs;
      task.jobs = widest;
      task.position = &task - queue.data();
      if (task.barrier != 0) task.barrier = task.position == 0 || widest == 1 ? 0 : ++barriers;
    }
    queue.back().last = true;
    jobs += widest;
    first += std::ssize(queue);
  }
  return jobs;
}

// Each job gets a team of its own as far as the blocks allow, since a team with several runs them in turns.
void launch_jobs(Arguments& arguments, std::span<Task> tasks, int max_blocks, int threads,
                 cudaStream_t stream) {
  const int blocks = std::min(arguments.jobs, max_blocks);
  const int operands = std::ranges::max_element(tasks, {}, &Task::operands)->operands;
  // Warps that have nothing to move only slow the others down.
  const auto is_tiny = [](const Task& task) {
    return task.tiling.tile <= kTinyTileBytes && task.small.operands != 0;
  };
  if (arguments.jobs == blocks && std::ranges::all_of(tasks, is_tiny))
    threads = std::min(threads, kMaxThreads / 2);
  int teams = 1;
  while (teams * blocks < arguments.jobs && teams < kMaxTeams && 2 * teams * kWarpThreads <= threads &&
         2 * teams * operands <= kMaxOperands)
    teams *= 2;
  arguments.teams = teams;
  arguments.team_shift = std::countr_zero<unsigned>(threads / teams);
  arguments.team_operands = kMaxOperands / teams;
  arguments.is_small = arguments.jobs <= teams * blocks && std::ranges::all_of(tasks, [&](const Task& task) {
                         return task.small.operands != 0 && task.barrier == 0 &&
                                task.small.operands <= std::min(threads / teams, arguments.team_operands);
                       });
  launch_kernel(arguments, blocks, threads, stream);
}

}  // namespace

void launch(std::span<Task> records, std::size_t task_count, Task* table, int max_blocks, int threads,
            cudaStream_t stream) {
  Arguments arguments;
  const std::span tasks = records.first(task_count);
  arguments.fills_table = table != nullptr && records.size() > kInlineTasks;
  if (arguments.fills_table) arguments.jobs = assign_jobs(tasks);
  // Only lone ranks have no table. They never wait and have no uneven blocks, so their tasks can run a few at
  // a time.
  for (std::size_t done = 0; done < records.size(); done += kInlineTasks) {
    const auto part = records.subspan(done, std::min<std::size_t>(kInlineTasks, records.size() - done));
    const auto runs = arguments.fills_table ? part : part.first(std::min(part.size(), task_count - done));
    if (!arguments.fills_table) arguments.jobs = assign_jobs(runs);
    arguments.task_count = static_cast<int>(runs.size());
    std::memcpy(arguments.tasks, part.data(), part.size_bytes());
    if (!arguments.fills_table) {
      launch_jobs(arguments, runs, max_blocks, threads, stream);
      continue;
    }
    arguments.table = table + done;
    launch_kernel(arguments, 1, std::min(threads, kFillingThreads), stream);
  }
  if (!std::exchange(arguments.fills_table, false)) return;
  arguments.table = table;
  arguments.task_count = static_cast<int>(task_count);
  launch_jobs(arguments, tasks, max_blocks, threads, stream);
}

}  // namespace tutti::cuda
