// Device code that runs schedules. All threads of a block take every branch here together, and nothing
// waits in one place: a block polls its lanes in turn, and its jobs in turn if it has several. So a launch
// needs only its own blocks to be resident, however few they are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/block.hpp"
#include "cuda/kernel/ends.hpp"
#include "cuda/kernel/move.hpp"

namespace tutti::cuda {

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

// The FIFOs are left in the middle of a call, so no job of this rank may use them again.
TUTTI_DEVICE void halt(Block& block) {
  end_wait(block);
  device::store_relaxed(block.task.halted, 1U);
  block.cursor.done = true;
}

TUTTI_DEVICE void store_header(Header* to, Header header) {
  device::store_release(&to->first, header.first);
  device::store_release(&to->second, header.second);
}

TUTTI_DEVICE void note_disagreement(Block& block, const End& end) {
  end_wait(block);
  KernelStatus* note = note_of(block);
  device::store_release(&note->peer, static_cast<std::uint64_t>(end.peer));
  store_header(&note->call, header_for(block.task.call, 0));
  store_header(&note->theirs, load_header(end));
  device::store_release(&note->state, KernelStatus::kMismatch);
}

TUTTI_DEVICE void note_wait(Block& block, int peer) {
  KernelStatus* note = note_of(block);
  device::store_release(&note->peer, static_cast<std::uint64_t>(peer));
  device::store_release(&note->heartbeats, device::load_relaxed(&note->heartbeats) + 1);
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
  if (!look_is_due(cursor, now)) return;
  if (must_stop(block)) return halt(block);
  if (now - cursor.waiting_since >= kLookNanoseconds) note_wait(block, late_peer);
}

TUTTI_DEVICE void pass_step(Block& block, int lane) {
  end_wait(block);
  LaneCursor& at = block.cursor.lanes[lane];
  if (!pass_repeat(at, block.moves[lane].step, block.program.lanes[lane])) return;
  at.tile = at.tile + block.station.geometry.stripes;
}

TUTTI_DEVICE void load_task(Block& block, const Task* tasks) {
  block.task = tasks[block.cursor.task];
  block.task.call.number = block.cursor.number;
  const void*& scalar = block.task.reduction.factor.resident;
  if (scalar) scalar = device::global(static_cast<const std::byte*>(scalar), size_of(block.task.call.type));
}

// With no fence, which would cost a trip over the bus. The tags show the host whether both words have come.
TUTTI_DEVICE void note_latest(const Block& block) {
  const Header header = header_for(block.task.call, block.cursor.number);
  device::store_relaxed(&note_of(block)->latest.first, header.first);
  device::store_relaxed(&note_of(block)->latest.second, header.second);
}

// Its program is loaded already.
TUTTI_DEVICE void start_task(Block& block, const Task* tasks, int task) {
  block.cursor.task = task;
  ++block.cursor.number;
  load_task(block, tasks);
  if (job_slot(block) == 0) note_latest(block);
  for (int lane = 0; lane < block.program.lane_count; ++lane) {
    const bool empty =
        block.program.lanes[lane].step_count == 0 || block.stripe >= block.station.geometry.stripes;
    block.cursor.lanes[lane] = {empty ? block.task.tiling.tiles : block.stripe, 0, 0};
  }
}

TUTTI_DEVICE void finish_task(Block& block) {
  const Task* tasks = block.turn.tasks;
  if (!block.task.last) {
    block.program = *device::global(tasks[block.cursor.task + 1].program);
    return start_task(block, tasks, block.cursor.task + 1);
  }
  block.cursor.done = true;
  if (block.task.counted) device::store_release(&note_of(block)->ended, ++block.cursor.ended);
}

TUTTI_DEVICE void open_job(Block& block, int task_count) {
  const Task* tasks = block.turn.tasks;
  const int job = block.turn.job;
  const bool fresh = block.turn.fresh;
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
  // The task holds all these addresses, so no load waits for another.
  const Cursor* cursor = device::global(tasks[first].cursors + block.stripe);
  const bool halted = device::load_relaxed(tasks[first].halted) != 0;
  const DeviceComm station = *device::global(tasks[first].station);
  const Program program = *device::global(tasks[fresh ? first : cursor->task].program);
  block.cursor = *cursor;
  block.station = station;
  block.program = program;
  if (fresh) {
    block.cursor.done = false;
    block.cursor.next_look = 0;
    start_task(block, tasks, first);
  } else {
    load_task(block, tasks);
  }
  if (halted) halt(block);
}

// ---- The block ----

// The stripes that this launch had no tiles for must count its calls all the same.
TUTTI_DEVICE_OUTLINED void close_job() {
  const Block& block = this_block();
  const int queue = block.task.queue;
  const int slots = block.station.first_slot(queue + 1) - block.station.first_slot(queue);
  Cursor* cursors = device::global(block.task.cursors, slots);
  if (leads()) cursors[block.stripe] = block.cursor;
  if (block.stripe != 0 || !block.cursor.done) return;
  for (int idle = block.task.jobs + device::thread_index(); idle < slots; idle += device::thread_count())
    cursors[idle].number = block.cursor.number;
}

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

// A job that shares its block returns as soon as it would have to wait.
TUTTI_DEVICE void run_job(Block& block, const Arguments& arguments) {
  unsigned prepared = 0;
  while (!block.cursor.done) {
    const Round round = run_round(block, prepared);
    if (round == Round::moved) continue;
    device::barrier();
    if (leads()) round == Round::stuck ? review_wait(block, prepared) : finish_task(block);
    device::barrier();
    if (round == Round::finished) continue;
    if (device::block_index() + device::block_count() < arguments.jobs) return;
    device::pause();
  }
}

// By thread 0.
TUTTI_DEVICE void pass_turn(Block& block, int jobs) {
  Turn& turn = block.turn;
  turn.all_done = turn.all_done && block.cursor.done;
  turn.job += device::block_count();
  if (turn.job >= jobs) turn = {turn.tasks, device::block_index(), false, true, turn.all_done};
}

TUTTI_DEVICE void run_block(const Arguments& arguments) {
  const int thread = device::thread_index();
  if (arguments.fills_table) {
    if (thread < arguments.task_count) *device::global(arguments.table + thread) = arguments.tasks[thread];
    return;
  }
  Block& block = this_block();
  if (leads()) {
    const Task* tasks =
        arguments.table ? device::global<const Task>(arguments.table, arguments.task_count) : arguments.tasks;
    block.turn = {tasks, device::block_index(), true, true, false};
  }
  while (true) {
    block.gave_up[device::thread_index()] = false;
    if (leads()) open_job(block, arguments.task_count);
    device::barrier();
    run_job(block, arguments);
    close_job();
    if (leads()) pass_turn(block, arguments.jobs);
    device::barrier();
    if (block.turn.over) return;
    if (block.turn.job == device::block_index()) device::pause();
  }
}

}  // namespace tutti::cuda
