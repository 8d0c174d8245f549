// Device code that runs schedules. All threads of a block take every branch here together, and nothing
// waits in one place: a block polls its lanes in turn, and its jobs in turn if it has several. So a launch
// needs only its own blocks to be resident, however few they are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/block.hpp"
#include "cuda/move.hpp"

namespace tutti::cuda {

inline constexpr std::uint64_t kLookNanoseconds = 2'000'000;  // the stop flag is a bus away

// ---- One step ----

TUTTI_DEVICE End block_end(const Block& block, Place place, std::uint64_t tile) {
  End end{};
  end.place = place;
  if (place.where == Where::scratch) {
    end.data = block.station.scratch + block.stripe * block.station.geometry.scratch_bytes();
  } else {
    auto* buffer = place.where == Where::input ? const_cast<std::byte*>(block.task.input) : block.task.output;
    end.data = buffer + block.task.tiling.offset(0, tile);
  }
  return end;
}

TUTTI_DEVICE End peer_end(const Block& block, Place place, int peer, int channel, bool is_source) {
  const Geometry& geometry = block.station.geometry;
  const int fifo = channel * geometry.stripes + block.stripe;
  const Peer link = *device::global(block.station.peers + peer);
  Traffic* traffic = device::global(block.station.traffic + peer * geometry.fifos() + fifo);
  std::byte* forth = (is_source ? link.inbox : link.outbox) + fifo * geometry.fifo_bytes();
  std::byte* back = (is_source ? link.outbox : link.inbox) + fifo * geometry.fifo_bytes();
  End end{};
  end.counter = is_source ? &traffic->received : &traffic->sent;
  end.message = *end.counter;
  std::byte* slot = forth + geometry.slot_offset(end.message % kFifoDepth);
  end.proxied = link.proxied;
  end.data = slot + geometry.data_offset(is_flagged(block, end));
  end.header = reinterpret_cast<std::uint64_t*>(slot);
  end.credit = reinterpret_cast<std::uint64_t*>(back);
  end.place = place;
  end.peer = static_cast<std::int16_t>(peer);
  end.state = End::State::awaited;
  return end;
}

// Spells out the lane's next step as a list of ends.
TUTTI_DEVICE void prepare(Block& block, int lane) {
  const LaneCursor& at = block.cursor.lanes[lane];
  const Lane& spec = block.program.lanes[lane];
  Move& move = block.moves[lane];
  if (leads()) move.step = *device::global(block.program.steps + spec.first_step + at.step);
  device::barrier();
  const Step& step = move.step;
  const int first_end = block.program.first_end[lane];
  const int thread = device::thread_index();
  int sources = 0;
  int count = 0;
  TUTTI_NO_UNROLL
  for (int i = 0; i < step.source_count + step.destination_count; ++i) {
    const bool is_source = i < step.source_count;
    const Place place = is_source ? step.sources[i] : step.destinations[i - step.source_count];
    TUTTI_NO_UNROLL
    for (int k = thread; k < place.count; k += device::thread_count()) {
      const int position = place.at(at.repeat, k, block.station.ranks);
      block.ends[first_end + count + k] =
          place.where == Where::peer
              ? peer_end(block, place, rank_at(block, position), spec.channel, is_source)
              : block_end(block, place, at.tile);
    }
    count += place.count;
    if (is_source) sources = count;
  }
  if (leads()) {
    move.tile = at.tile;
    move.repeat = at.repeat;
    move.sources = sources;
    move.end_count = count;
    move.first_end = first_end;
  }
  device::barrier();
}

// Acquires a bulk message's data, which the next barrier passes on to the whole block.
TUTTI_DEVICE Header load_header(const End& end) {
  const std::uint64_t second = device::load_relaxed(end.header + 1);
  return {device::load_acquire(end.header), second};
}

TUTTI_DEVICE End::State look_at_source(const End& end, const Call& call) {
  const Header header = load_header(end);
  if (!stamps(header, end.message)) return End::State::awaited;
  return matches(call, call_in(header)) ? End::State::ready : End::State::disagrees;
}

TUTTI_DEVICE End::State look_at_destination(const End& end) {
  // Orders this rank's writes to the slot after the peer's last use of it.
  return end.message - device::load_acquire(end.credit) < kFifoDepth ? End::State::ready
                                                                     : End::State::awaited;
}

TUTTI_DEVICE bool can_start(Block& block, const Move& move) {
  bool ready = true;
  for (int i = device::thread_index(); i < move.end_count; i += device::thread_count()) {
    End& end = block.ends[move.first_end + i];
    if (end.state == End::State::awaited)
      end.state = i < move.sources ? look_at_source(end, block.task.call) : look_at_destination(end);
    ready = ready && end.state == End::State::ready;
  }
  return device::barrier_and(ready);
}

// Follows a barrier, so each release covers what the whole block read and wrote. Messages go first, as a
// peer may be waiting for them.
TUTTI_DEVICE void publish(const Block& block, const Move& move) {
  for (int i = move.sources + device::thread_index(); i < move.end_count; i += device::thread_count()) {
    const End& end = block.ends[move.first_end + i];
    if (end.place.where != Where::peer) continue;
    const Header header = header_for(block.task.call, end.message);
    device::store_relaxed(end.header + 1, header.second);
    if (end.proxied)
      device::store_relaxed(end.header + kLengthWord, move.step.width * block.task.tiling.pitch(move.tile));
    if (is_flagged(block, end)) {
      device::store_relaxed(end.header, header.first);
    } else {
      device::store_release(end.header, header.first);
    }
    *end.counter = end.message + 1;
  }
  for (int i = device::thread_index(); i < move.sources; i += device::thread_count()) {
    const End& end = block.ends[move.first_end + i];
    if (end.place.where != Where::peer) continue;
    device::store_release(end.credit, end.message + 1);
    *end.counter = end.message + 1;
  }
}

// ---- A job's bookkeeping, all done by thread 0 ----

TUTTI_DEVICE int job_slot(const Block& block) {
  return block.task.queue * block.station.geometry.stripes + block.stripe;
}
TUTTI_DEVICE Note* note_of(const Block& block) { return block.station.notes + job_slot(block); }

TUTTI_DEVICE void end_wait(Block& block) {
  if (block.cursor.noted) device::store_release(&note_of(block)->state, Note::kFine);
  block.cursor.noted = false;
  block.cursor.waiting_since = 0;
}

// The FIFOs are left in the middle of a call, so no job of this rank may use them again.
TUTTI_DEVICE void halt(Block& block) {
  end_wait(block);
  device::store_relaxed(block.station.halted, 1U);
  block.cursor.done = true;
}

TUTTI_DEVICE void store_header(Header* to, Header header) {
  device::store_release(&to->first, header.first);
  device::store_release(&to->second, header.second);
}

TUTTI_DEVICE void note_disagreement(Block& block, const End& end) {
  end_wait(block);
  Note* note = note_of(block);
  device::store_release(&note->peer, static_cast<std::uint64_t>(end.peer));
  store_header(&note->call, header_for(block.task.call, 0));
  store_header(&note->theirs, load_header(end));
  device::store_release(&note->state, Note::kDisagreed);
}

TUTTI_DEVICE void note_wait(Block& block, int peer) {
  Note* note = note_of(block);
  device::store_release(&note->peer, static_cast<std::uint64_t>(peer));
  device::store_release(&note->beats, device::load_relaxed(&note->beats) + 1);
  if (block.cursor.noted) return;
  store_header(&note->call, header_for(block.task.call, 0));
  device::store_release(&note->state, block.cursor.waiting_since);
  block.cursor.noted = true;
}

// After a round in which none of the `stuck` lanes could start.
TUTTI_DEVICE void review_wait(Block& block, unsigned stuck) {
  int late_peer = -1;
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    const Move& move = block.moves[lane];
    for (int i = 0; (stuck >> lane & 1) != 0 && i < move.end_count; ++i) {
      const End& end = block.ends[move.first_end + i];
      if (end.state == End::State::awaited && late_peer < 0) late_peer = end.peer;
      if (end.state != End::State::disagrees) continue;
      note_disagreement(block, end);
      return halt(block);
    }
  }
  Cursor& cursor = block.cursor;
  const std::uint64_t now = device::nanoseconds() | 1;
  if (cursor.waiting_since == 0) cursor.waiting_since = now;
  if (cursor.next_look == 0) cursor.next_look = now + kLookNanoseconds;
  if (cursor.next_look - now <= kLookNanoseconds) return;  // false too if the clock was set back
  cursor.next_look = now + kLookNanoseconds;
  if (must_stop(block.station)) return halt(block);
  if (now - cursor.waiting_since >= kLookNanoseconds) note_wait(block, late_peer);
}

TUTTI_DEVICE void pass_step(Block& block, int lane) {
  end_wait(block);
  LaneCursor& at = block.cursor.lanes[lane];
  if (++at.repeat < block.moves[lane].step.repeats) return;
  at.repeat = 0;
  if (++at.step < block.program.lanes[lane].step_count) return;
  at.step = 0;
  at.tile += block.station.geometry.stripes;
}

TUTTI_DEVICE void load_task(Block& block, const Task* tasks) {
  block.task = tasks[block.cursor.task];
  block.task.call.number = block.cursor.number;
  block.program = *device::global(block.task.program);
  const void*& scalar = block.task.reduction.factor.resident;
  if (scalar) scalar = device::global(static_cast<const std::byte*>(scalar), size_of(block.task.call.type));
}

// With no fence, which would cost a trip over the bus. The tags show the host whether both words have come.
TUTTI_DEVICE void note_latest(const Block& block) {
  const Header header = header_for(block.task.call, block.cursor.number);
  device::store_relaxed(&note_of(block)->latest.first, header.first);
  device::store_relaxed(&note_of(block)->latest.second, header.second);
}

TUTTI_DEVICE void start_task(Block& block, const Task* tasks, int task) {
  block.cursor.task = task;
  ++block.cursor.number;
  load_task(block, tasks);
  if (job_slot(block) == 0) note_latest(block);
  for (int lane = 0; lane < block.program.lane_count; ++lane) {
    const bool empty = block.program.lanes[lane].step_count == 0;
    block.cursor.lanes[lane] = {empty ? block.task.tiling.tiles : block.stripe, 0, 0};
  }
}

TUTTI_DEVICE void finish_task(Block& block, const Task* tasks) {
  if (!block.task.last) return start_task(block, tasks, block.cursor.task + 1);
  block.cursor.done = true;
  if (block.task.counted) device::store_release(&note_of(block)->ended, ++block.cursor.ended);
  if (block.stripe != 0) return;
  // The stripes that this launch had no tiles for must count its calls all the same.
  const int stripes = block.station.geometry.stripes;
  Cursor* cursors = device::global(block.station.cursors + job_slot(block), stripes);
  for (int stripe = block.task.jobs; stripe < stripes; ++stripe) cursors[stripe].number = block.cursor.number;
}

TUTTI_DEVICE void open_job(Block& block, const Task* tasks, int task_count, int job, bool fresh) {
  int first = 0;
  for (int past = task_count; first < past;) {
    const int middle = (first + past) / 2;
    if (tasks[middle].first_job + tasks[middle].jobs <= job) {
      first = middle + 1;
    } else {
      past = middle;
    }
  }
  block.task.queue = tasks[first].queue;
  block.stripe = job - tasks[first].first_job;
  block.station = *device::global(tasks[first].station);
  block.cursor = *device::global(block.station.cursors + job_slot(block));
  const bool halted = device::load_relaxed(block.station.halted) != 0;
  if (fresh) {
    block.cursor.done = false;
    block.cursor.next_look = 0;
    start_task(block, tasks, first);
  } else {
    load_task(block, tasks);
  }
  if (halted) halt(block);
}

TUTTI_DEVICE void close_job(const Block& block) {
  *device::global(block.station.cursors + job_slot(block)) = block.cursor;
}

// ---- The block ----

enum class Round : std::uint8_t { moved, stuck, finished };

// Gives each lane one chance to take a step. `prepared` has a bit for each lane whose Move is current.
TUTTI_DEVICE Round run_round(Block& block, unsigned& prepared) {
  Round round = Round::finished;
  TUTTI_NO_UNROLL
  for (int lane = 0; lane < block.program.lane_count && !block.cursor.done; ++lane) {
    const std::uint64_t tile = block.cursor.lanes[lane].tile;
    if (tile >= block.task.tiling.tiles) continue;
    if (round == Round::finished) round = Round::stuck;
    const int after = block.program.lanes[lane].after;
    if (after >= 0 && block.cursor.lanes[after].tile <= tile) continue;
    if ((prepared >> lane & 1) == 0) prepare(block, lane);
    prepared |= 1U << lane;
    if (!can_start(block, block.moves[lane])) continue;

    move_data(lane);
    const bool gave_up = device::barrier_or(block.gave_up[device::thread_index()]);
    if (!gave_up) publish(block, block.moves[lane]);
    if (leads()) gave_up ? halt(block) : pass_step(block, lane);
    device::barrier();
    prepared &= ~(1U << lane);
    round = Round::moved;
  }
  return round;
}

// Returns whether the job is done. One that shares its block returns as soon as it would have to wait.
TUTTI_DEVICE bool run_job(Block& block, const Task* tasks, bool shares_block) {
  unsigned prepared = 0;
  while (!block.cursor.done) {
    const Round round = run_round(block, prepared);
    if (round == Round::moved) continue;
    device::barrier();
    if (leads()) round == Round::stuck ? review_wait(block, prepared) : finish_task(block, tasks);
    device::barrier();
    if (round == Round::finished) continue;
    if (shares_block) break;
    device::pause();
  }
  return block.cursor.done;
}

TUTTI_DEVICE void run_block(const Arguments& arguments) {
  const int thread = device::thread_index();
  if (arguments.fills_table) {
    if (thread < arguments.task_count) *device::global(arguments.table + thread) = arguments.tasks[thread];
    return;
  }
  const Task* tasks =
      arguments.table ? device::global<const Task>(arguments.table, arguments.task_count) : arguments.tasks;
  const bool shares_block = device::block_index() + device::block_count() < arguments.jobs;
  Block& block = this_block();
  for (bool fresh = true;; fresh = false) {
    bool all_done = true;
    for (int job = device::block_index(); job < arguments.jobs; job += device::block_count()) {
      block.gave_up[thread] = false;
      if (leads()) open_job(block, tasks, arguments.task_count, job, fresh);
      device::barrier();
      if (!run_job(block, tasks, shares_block)) all_done = false;
      if (leads()) close_job(block);
      device::barrier();
    }
    if (all_done) return;
    device::pause();
  }
}

}  // namespace tutti::cuda
