// What a thread block keeps in shared memory about the job that it is running.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/device.hpp"
#include "cuda/kernel/records.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

inline constexpr std::uint64_t kLookNanoseconds = 2'000'000;

// One source or destination of a step: a block, or a slot of one peer's FIFO. One thread tends each.
struct End {
  enum class State : std::uint8_t { ready, awaited, disagrees };
  std::byte* data;        // the tile of block 0, or the message
  std::uint64_t* header;  // the rest serves a peer only
  std::uint64_t* credit;
  std::uint64_t* counter;
  std::uint64_t message;  // its ordinal in the FIFO
  Place place;
  std::int16_t peer;
  State state;
  bool proxied;
};

// One repeat of a step, on one tile.
struct Move {
  Step step;
  std::uint64_t tile;
  int repeat;
  int sources;  // these ends come first
  int end_count;
  int first_end;
};

// Which of its jobs a block is at. Kept here, it leaves the registers to the folds.
struct Turn {
  const Task* tasks;
  int job;
  bool fresh;     // this is the first pass over the jobs
  bool all_done;  // so far in this pass
  bool over;
};

enum class Round : std::uint8_t { moved, stuck, finished };

// Thread 0 writes all but `ends` and `gave_up`, with a barrier on either side.
struct Block {
  Turn turn;
  Task task;
  DeviceComm station;
  Program program;
  Cursor cursor;
  int stripe;
  Move moves[kMaxLanes];
  End ends[kMaxEnds];
  bool gave_up[kMaxThreads];  // by thread, on a flag that never came
};

TUTTI_DEVICE Block& this_block() { return device::shared<Block>(); }
TUTTI_DEVICE bool is_flagged(const Block& block, const End& end) {
  return block.task.flagged && !end.proxied;
}
TUTTI_DEVICE bool leads() { return device::thread_index() == 0; }

TUTTI_DEVICE int rank_at(const Block& block, int position) {
  return block.program.order ? *device::global(block.program.order + position) : position;
}

TUTTI_DEVICE int job_slot(const Block& block) {
  return block.station.first_slot(block.task.queue) + block.stripe;
}
TUTTI_DEVICE KernelStatus* note_of(const Block& block) { return block.station.notes + job_slot(block); }

// By thread 0.
TUTTI_DEVICE void end_wait(Block& block) {
  if (block.cursor.noted) device::store_release(&note_of(block)->state, KernelStatus::kFine);
  block.cursor.noted = false;
  block.cursor.waiting_since = 0;
}

TUTTI_DEVICE bool must_stop(const Block& block) {
  return (device::load_relaxed(block.station.stop) | device::load_relaxed(block.task.halted)) != 0;
}

// By thread 0. The stop flag is a bus away, so a job looks at it only now and then.
TUTTI_DEVICE bool look_is_due(Cursor& cursor, std::uint64_t now) {
  if (cursor.next_look == 0) cursor.next_look = now + kLookNanoseconds;
  if (cursor.next_look - now <= kLookNanoseconds) return false;  // due too if the clock was set back
  cursor.next_look = now + kLookNanoseconds;
  return true;
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
