// Device code that starts and ends a job, whichever path runs it.
#pragma once

#include <cstdint>

#include "cuda/kernel/status.hpp"

namespace tutti::cuda {

enum class Outcome : std::uint8_t { moved, stuck, finished, failed };

// Reads a task through `read`. The two branches keep the arguments in constant memory, where they are
// fastest.
template <typename Read>
TUTTI_DEVICE auto from_task(const Arguments& arguments, int index, Read read) {
  return arguments.table ? read(*device::global<const Task>(arguments.table + index))
                         : read(arguments.tasks[index]);
}

TUTTI_DEVICE Chunk chunk_of_task(const Arguments& arguments, int index, int chunk) {
  return from_task(arguments, index,
                   [&](const Task& task) { return reinterpret_cast<const Chunk*>(&task)[chunk]; });
}

// Copies a task to the team's shared memory. The next barrier publishes the copy.
TUTTI_DEVICE void load_task(const Team& team, const Arguments& arguments, int index) {
  if (team.thread >= static_cast<int>(sizeof(Task) / kChunkBytes)) return;
  reinterpret_cast<Chunk*>(&team.state().task)[team.thread] = chunk_of_task(arguments, index, team.thread);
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

// Fills a failed call's output with set bits. That is NaN in every float type, so it cannot pass for a
// result.
TUTTI_DEVICE_OUTLINED void fill(std::byte* output, std::uint64_t bytes) {
  const Team team = own_team();
  constexpr Chunk kAllBits{~0ULL, ~0ULL};
  const bool is_aligned = skew_of(output, kChunkBytes) == 0;
  TUTTI_NO_UNROLL
  for (std::uint64_t at = team.thread * kChunkBytes; at < bytes; at += team.threads * kChunkBytes) {
    const std::uint32_t size = bytes - at < kChunkBytes ? bytes - at : kChunkBytes;
    is_aligned&& size == kChunkBytes ? device::store16(output + at, kAllBits)
                                     : store_up_to(output + at, size, kAllBits);
  }
}

TUTTI_DEVICE void fill_outputs(const Team& team, const Arguments& arguments, int index) {
  for (bool last = false; !last; ++index) {
    load_task(team, arguments, index);
    device::barrier(team.barrier());
    const Task& task = team.task();
    const bool is_one_block =
        input_per_rank(task.kind) && !output_per_rank(task.kind) && task.uneven_blocks == 0;
    const std::uint64_t bytes = is_one_block ? task.tiling.block : task.tiling.total;
    if (task.output) fill(task.output, bytes);
    last = task.last;
    device::barrier(team.barrier());
  }
}

// Only thread 0 calls this. It returns true if the job is the last to leave a queue in which any job has
// failed. Only then can the outputs be filled, since until then another job may be reading one as its input.
// A job that succeeded needs no fence: if one of its stores lands after the fill, that is a right result.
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
  device::store_relaxed(&task.queue->arrivals, 0U);
  queue.failed = failed ? 1 : 0;
  if (task.counted) device::store_release(&status_of(task, 0)->counted_launches, ++queue.counted_launches);
  return failed;
}

// Loads the fields that stay the same while any job is in the queue.
TUTTI_DEVICE Queue load_queue(const Task& task) {
  return {*device::global(&task.queue->number), *device::global(&task.queue->failed)};
}

TUTTI_DEVICE std::uint32_t number_of(const Task& task, Queue queue) {
  return queue.number + task.position + 1;
}

// Works out the task's call number. Thread 0 calls this whenever it starts or resumes a task.
TUTTI_DEVICE void number_call(TeamState& state, const Task& task, Queue queue, bool is_new) {
  state.number = number_of(task, queue);
  state.queue_has_failed = queue.failed != 0;
  if (is_new && state.stripe == 0 && is_collective(task.kind)) report_start(task, state.number);
}

TUTTI_DEVICE int first_job_of(const Team& team) {
  return team.index * device::block_count() + device::block_index();
}

// Leaves the queue, and fills the outputs after a failure. All threads call this, with the job's last task,
// the one at `index`, still in the team's state.
TUTTI_DEVICE void end_job(const Team& team, const Arguments& arguments, int index, bool failed) {
  const int first_task = index - team.task().position;
  if (device::barrier_or(team.barrier(), team.leads() && leave_queue(team.state(), failed)))
    fill_outputs(team, arguments, first_task);
}

}  // namespace tutti::cuda
