// Device code that finds a stage's operands, waits for its peers and tells them what it has done. A thread
// watches each operand, so all peers are served at once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/chunks.hpp"
#include "cuda/kernel/team.hpp"

namespace tutti::cuda {

template <typename Record>
TUTTI_DEVICE Record load_global(const Record* from) {
  return device::load_record(*device::global(from));
}

TUTTI_DEVICE FifoEnd* fifo_end_of(const Task& task, int stripe, int index) {
  return task.fifo_ends + (stripe * fifo_ends_per_stripe(task.ranks) + index);
}

TUTTI_DEVICE Header header_in(const TeamState& state) { return numbered(state.task.header, state.number); }

TUTTI_DEVICE UnevenBlock* blocks_of(const Task& task, int stripe) {
  return device::global(task.comm)->blocks + stripe * 2 * task.ranks;
}

TUTTI_DEVICE UnevenBlock uneven_block(const TeamState& state, bool is_input, int block) {
  const int inputs = input_per_rank(state.task.kind) ? state.task.ranks : 1;
  return load_global(blocks_of(state.task, state.stripe) + (is_input ? block : inputs + block));
}

// The header of the message that an operand sends or awaits.
template <bool may_be_uneven = true>
TUTTI_DEVICE Header header_for(const TeamState& state, const Operand& operand) {
  const Task& task = state.task;
  Header header = header_in(state);
  if (may_be_uneven && task.uneven_blocks != 0 && task.kind == Kind::all_to_all)
    header.first |= uneven_block(state, !operand.is_source, peer_in(operand.fifo_end, task.ranks)).count_bits;
  return header;
}

// ---- Preparing ----

struct Located {
  Extent extent;
  Operand operand;
};

TUTTI_DEVICE Located locate_bytes(const Task& task, bool is_input, std::uint64_t offset, std::uint32_t bytes,
                                  std::uint32_t unit) {
  std::byte* data = (is_input ? const_cast<std::byte*>(task.input) : task.output) + offset;
  Operand operand{};
  operand.bytes = bytes;
  operand.is_scaled = is_input && task.reduction.scales_input;
  return {{data, skew_of(data, unit) != 0 || operand.is_scaled ? 0 : bytes & ~(unit - 1), 0}, operand};
}

TUTTI_DEVICE Located locate_block(const Task& task, bool is_input, int block, std::uint64_t tile) {
  return locate_bytes(task, is_input, task.tiling.offset(block, tile),
                      static_cast<std::uint32_t>(task.tiling.length(block, tile)),
                      task.ll ? kLlUnitBytes : kChunkBytes);
}

TUTTI_DEVICE Located locate_slot(const FifoEnd& end, OperandSpec spec, bool ll, std::uint32_t pitch) {
  const std::uint32_t message = end.messages + spec.ordinal;
  std::byte* slot = end.fifo + end.shape().slot_offset(message);
  auto* header = reinterpret_cast<std::uint64_t*>(slot);
  return {{slot + end.shape().data_offset(ll), pitch, ll ? flag_of(message) : 0},
          {spec.is_source                  ? header
           : spec.ordinal < end.free_slots ? nullptr
                                           : end.credit,
           spec.is_source ? end.credit : header, pitch, message, spec.index, end.depth, spec.completes,
           spec.is_source, false, 0}};
}

// Where in its buffer, or in scratch, the block lies that a spec names.
TUTTI_DEVICE int block_of(const Task& task, OperandSpec spec, LaneCursor at, int member, int run) {
  const int offset = member == 0 ? 0 : member_offset(member, run);
  int block = spec.index;
  if ((at.repeat | offset) != 0)
    block = Place{spec.where, spec.stride, 1, block}.at(at.repeat, offset, task.ranks);
  return spec.is_reordered ? *device::global(device::global(task.comm)->order + block) : block;
}

// Locates an operand that is a peer's slot or a scratch block.
TUTTI_DEVICE Located locate_staging(const TeamState& state, OperandSpec spec, LaneCursor at, int member,
                                    int run, std::uint32_t pitch, bool ll) {
  const Task& task = state.task;
  if (spec.where == Where::peer) {
    const FifoEnd end = load_global(fifo_end_of(task, state.stripe, spec.index));
    Located slot = locate_slot(end, spec, ll && !end.proxied, pitch);
    if (member == 0) return slot;
    // Only a message's first member waits and publishes.
    slot.extent.data += member * pitch * (slot.extent.flag != 0 ? 2 : 1);
    slot.operand.awaited = slot.operand.published = nullptr;
    return slot;
  }
  const DeviceComm& comm = *device::global(task.comm);
  const std::uint64_t offset = block_of(task, spec, at, member, run) * task.tiling.tile;
  Located scratch{{comm.scratch + state.stripe * comm.scratch_bytes + offset, pitch, 0}, {}};
  scratch.operand.bytes = pitch;
  return scratch;
}

TUTTI_DEVICE const Stage* stage_of(const Task& task, LaneSpec lane, LaneCursor at) {
  return reinterpret_cast<const Stage*>(task.program + (lane.first_word + at.word));
}
TUTTI_DEVICE const OperandSpec* specs_of(const Stage* stage) {
  return reinterpret_cast<const OperandSpec*>(stage + 1);
}

// Stores an operand in shared memory. The next barrier publishes it.
TUTTI_DEVICE void share(int index, Located located) {
  device::store_record(shared().extents[index], located.extent);
  device::store_record(shared().operands[index], located.operand);
}

// Works out where one operand of the lane's next stage lies, and returns it.
TUTTI_DEVICE Operand prepare(const Team& team, int lane, int watched) {
  TeamState& state = team.state();
  const LaneSpec lane_spec = device::load_record(state.task.lanes[lane]);
  const LaneCursor at = state.cursor.lanes[lane];
  const int index = watched - lane_spec.first_operand;
  const Stage* in_program = stage_of(state.task, lane_spec, at);
  const OperandSpec* specs = specs_of(in_program);
  // Programs are padded, so the usual spec can be loaded before the stage says whether it exists.
  OperandSpec spec = load_global(specs + index);
  const Stage stage = load_global(in_program);
  const auto pitch = static_cast<std::uint32_t>(state.task.tiling.pitch(at.tile));
  if (index == 0) device::store_record(state.stages[lane], {stage, pitch});
  Located located{};
  if (index < stage.operands()) {
    const int per_move = stage.sources + stage.destinations;
    const int member = stage.is_wide ? index / per_move : 0;
    if (member != 0) spec = load_global(specs + (index - member * per_move));
    const Task& task = state.task;
    located = spec.where > Where::output ? locate_staging(state, spec, at, member, stage.run, pitch, task.ll)
                                         : locate_block(task, spec.where == Where::input,
                                                        block_of(task, spec, at, member, stage.run), at.tile);
  }
  share(team.first_operand + watched, located);
  return located.operand;
}

// ---- Waiting ----

// Acquires a Simple message's data, or orders this rank's writes to a slot after the peer's last use of it.
// The next barrier passes that on to the whole team.
TUTTI_DEVICE Header load_awaited(const Operand& operand) {
  const std::uint64_t second = device::load_relaxed(operand.awaited + 1);
  return {device::load_acquire(operand.awaited), second};
}

// This is the call check: a source is ready only if its header is exactly the one that this rank would write.
TUTTI_DEVICE bool is_ready(const Operand& operand, Header seen, Header call) {
  const Header expected = tagged(call, operand.message);
  const bool has_message = ((seen.first ^ expected.first) | (seen.second ^ expected.second)) == 0;
  const bool has_free_slot = operand.message - static_cast<std::uint32_t>(seen.first) < operand.depth;
  return operand.is_source ? has_message : has_free_slot;
}

// Looks once at the operand's peer, if that is still awaited. True if it is ready.
TUTTI_DEVICE bool poll(int index, const Operand& operand, Header call) {
  if (!operand.awaited) return true;
  if (!is_ready(operand, load_awaited(operand), call)) return false;
  shared().operands[index].awaited = nullptr;
  return true;
}

// ---- Publishing ----

// The header of an LL message leaves before its data, so that the receiver is ready when that comes.
TUTTI_DEVICE void announce(const Operand& operand, Header call) {
  if (!operand.published || operand.is_source) return;
  const Header header = tagged(call, operand.message);
  device::store_pair_relaxed(operand.published, {header.first, header.second});
}

// The header of a Simple message follows its data. prepare_release() stores all of it but the word that
// publishes it, and returns that word as a Release.
struct Release {
  std::uint64_t* word = nullptr;
  std::uint64_t value = 0;
};
TUTTI_DEVICE Release prepare_release(const Operand& operand, Header call, std::uint32_t members) {
  if (!operand.published || operand.is_source) return {};
  const Header header = tagged(call, operand.message);
  device::store_relaxed(operand.published + kLengthWord, operand.bytes * members);
  device::store_relaxed(operand.published + 1, header.second);
  return {operand.published, header.first};
}

// Publishes a Simple message. It follows a barrier, so it covers what the whole team wrote. A warp's releases
// are one instruction, and so share one fence.
TUTTI_DEVICE void release(Release pending) {
  if (pending.word) device::store_release(pending.word, pending.value);
}

// Clears the LL area of each of these messages that is the last to use its slot in a period of flags.
TUTTI_DEVICE_OUTLINED void clear_ll_areas(const FifoEnd* fifo_end, std::uint32_t last_message, int messages) {
  const FifoEnd end = load_global(fifo_end);
  TUTTI_NO_UNROLL
  for (std::uint32_t message = last_message; messages-- > 0; --message) {
    if (flag_of(message) + end.depth <= kFlagPeriod || end.proxied) continue;
    std::byte* area = end.fifo + end.shape().slot_offset(message) + end.shape().data_offset(true);
    TUTTI_NO_UNROLL
    for (std::uint32_t at = 0; at < 2 * end.ll_bytes; at += kChunkBytes)
      device::store_pair_relaxed(area + at, {0, 0});
  }
}

// Counts the operand's messages, and gives a source's slots back. Call it after a barrier.
TUTTI_DEVICE void complete(const Operand& operand, FifoEnd* fifo_end) {
  if (operand.completes == 0) return;
  const std::uint32_t messages = operand.message + 1;
  *device::global(&fifo_end->messages) = messages;
  if (!operand.is_source) {
    *device::global(&fifo_end->free_slots) = operand.free_slots;
    return;
  }
  const std::uint32_t flag = flag_of(operand.message);
  // Slots need clearing only among the last messages of a flag period, which a batch may have gone past.
  if (flag + operand.depth <= kFlagPeriod && flag >= operand.completes)
    return device::store_after_reads(operand.published, messages);
  clear_ll_areas(fifo_end, operand.message, operand.completes);
  device::store_release(operand.published, messages);
}

}  // namespace tutti::cuda
