// Device code that finds a stage's operands, waits for its peers and tells them what it has done. A thread
// tends each operand, so all peers are served at once.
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

TUTTI_DEVICE FifoEnd* fifo_end_of(const TeamState& state, int index) {
  return state.task.fifo_ends + (state.stripe * fifo_ends_per_stripe(state.task.ranks) + index);
}

// ---- Preparing ----

// `offset` is how far the member's block lies past the one that the spec names.
TUTTI_DEVICE void locate_block(const TeamState& state, OperandSpec spec, LaneCursor at, int offset,
                               Extent& extent) {
  const Task& task = state.task;
  int index = spec.index;
  if ((at.repeat | offset) != 0)
    index = Place{spec.where, spec.stride, index}.at(at.repeat, offset, task.ranks);
  if (spec.where == Where::scratch) {
    const DeviceComm& comm = *device::global(task.comm);
    extent.data = comm.scratch + state.stripe * comm.scratch_bytes + index * task.tiling.tile;
    return;
  }
  if (spec.is_reordered) index = *device::global(device::global(task.comm)->order + index);
  const bool is_input = spec.where == Where::input;
  extent.data =
      (is_input ? const_cast<std::byte*>(task.input) : task.output) + task.tiling.offset(index, at.tile);
  extent.bytes = task.tiling.length(index, at.tile);
  extent.is_scaled = is_input && task.reduction.scales_input;
}

// Only a message's first member takes part in the handshake.
TUTTI_DEVICE void locate_slot(const FifoEnd& end, OperandSpec spec, int member, bool wants_ll, Extent& extent,
                              Handshake& handshake) {
  const std::uint32_t message = end.messages + spec.ordinal;
  const bool ll = wants_ll && !end.proxied;
  std::byte* slot = end.fifo + end.shape().slot_offset(message);
  extent.data = slot + (end.shape().data_offset(ll) + member * extent.bytes * (ll ? 2 : 1));
  extent.flag = ll ? flag_of(message) : 0;
  auto* header = reinterpret_cast<std::uint64_t*>(slot);
  handshake = {spec.is_source ? header : end.credit,
               spec.is_source ? end.credit : header,
               message,
               spec.index,
               end.peer,
               end.depth,
               spec.completes,
               spec.is_source,
               end.proxied};
  if (member != 0) handshake.awaited = handshake.published = nullptr;
}

// Works out the addresses of the lane's next stage. The barrier that follows its first poll publishes them.
TUTTI_DEVICE void prepare(const Team& team, int lane, LaneCursor at) {
  TeamState& state = team.state();
  const Task& task = state.task;
  const std::uint64_t* words = task.program + (task.lanes[lane].first_word + at.word);
  const auto* specs = reinterpret_cast<const OperandSpec*>(words + sizeof(Stage) / sizeof *words);
  int tended = team.first_tended();
  const int room = task.lanes[lane].operands;
  if (tended >= room) return;
  // Programs are padded, so the usual spec can be loaded before the stage says whether it exists.
  OperandSpec spec = load_global(specs + tended);
  const Stage stage = load_global(reinterpret_cast<const Stage*>(words));
  const auto pitch = static_cast<std::uint32_t>(task.tiling.pitch(at.tile));
  if (tended == 0) device::store_record(state.stages[lane], {stage, pitch});
  TUTTI_NO_UNROLL
  for (; tended < room; tended += team.threads) {
    const int operand = team.first_operand_of(lane) + tended;
    if (tended >= stage.operands()) {
      device::store_record(shared().handshakes[operand], Handshake{});
      continue;
    }
    int member = 0;
    if (stage.is_wide || tended >= team.threads) {
      const int per_move = stage.sources + stage.destinations;
      member = stage.is_wide ? tended / per_move : 0;
      spec = load_global(specs + (tended - member * per_move));
    }
    Extent extent{nullptr, pitch, 0, false, static_cast<std::uint8_t>(team.index)};
    Handshake handshake{};
    if (spec.where == Where::peer) {
      locate_slot(load_global(fifo_end_of(state, spec.index)), spec, member, task.ll, extent, handshake);
    } else {
      locate_block(state, spec, at, member == 0 ? 0 : member_offset(member, stage.run), extent);
    }
    device::store_record(shared().extents[operand], extent);
    device::store_record(shared().handshakes[operand], handshake);
  }
}

// ---- Waiting ----

// Acquires a Simple message's data, or orders this rank's writes to a slot after the peer's last use of it.
// The next barrier passes that on to the whole team.
TUTTI_DEVICE Header load_awaited(const Handshake& handshake) {
  const std::uint64_t second = device::load_relaxed(handshake.awaited + 1);
  return {device::load_acquire(handshake.awaited), second};
}

// The call check: a source is ready only if its header is exactly the one that this rank would write.
TUTTI_DEVICE bool is_ready(const Handshake& handshake, Header seen, Header call) {
  const Header expected = tagged(call, handshake.message);
  return handshake.is_source ? seen.first == expected.first && seen.second == expected.second
                             : handshake.message - static_cast<std::uint32_t>(seen.first) < handshake.depth;
}

// Looks once at those of the stage's peers that this thread tends. True if all of them are ready.
TUTTI_DEVICE bool poll(const Team& team, int lane, Header call) {
  const int first = team.first_operand_of(lane);
  const int operands = team.task().lanes[lane].operands;
  bool ready = true;
  TUTTI_NO_UNROLL
  for (int tended = team.first_tended(); tended < operands; tended += team.threads) {
    const Handshake handshake = device::load_record(shared().handshakes[first + tended]);
    if (!handshake.awaited) continue;
    if (is_ready(handshake, load_awaited(handshake), call)) {
      shared().handshakes[first + tended].awaited = nullptr;
    } else {
      ready = false;
    }
  }
  return ready;
}

// ---- Publishing ----

// The headers of LL messages leave before their data, so that the receivers are ready when it comes.
TUTTI_DEVICE void announce(const Team& team, int first, int operands, Header call) {
  TUTTI_NO_UNROLL
  for (int tended = team.first_tended(); tended < operands; tended += team.threads) {
    const Handshake handshake = device::load_record(shared().handshakes[first + tended]);
    if (!handshake.published || handshake.is_source || handshake.is_proxied) continue;
    const Header header = tagged(call, handshake.message);
    device::store_pair_relaxed(handshake.published, {header.first, header.second});
  }
}

// Clears the LL area of each slot that the stage has used for the last time in a period of flags.
TUTTI_DEVICE_OUTLINED void clear_ll_areas(const FifoEnd* fifo_end, std::uint32_t last_message, int messages) {
  const FifoEnd end = load_global(fifo_end);
  for (std::uint32_t message = last_message; messages-- > 0; --message) {
    if (flag_of(message) + end.depth <= kFlagPeriod) continue;
    std::byte* area = end.fifo + end.shape().slot_offset(message) + end.shape().data_offset(true);
    TUTTI_NO_UNROLL
    for (std::uint32_t at = 0; at < 2 * end.ll_bytes; at += kChunkBytes)
      device::store_pair_relaxed(area + at, {0, 0});
  }
}

TUTTI_DEVICE void return_credit(const Handshake& handshake, const FifoEnd* fifo_end) {
  const std::uint32_t taken = handshake.message + 1;
  if ((taken + handshake.depth) % kFlagPeriod > 2U * handshake.depth || handshake.is_proxied)
    return device::store_after_reads(handshake.published, taken);
  clear_ll_areas(fifo_end, handshake.message, handshake.completes);
  device::store_release(handshake.published, taken);
}

TUTTI_DEVICE void publish(const TeamState& state, const Handshake& handshake, std::uint32_t bytes,
                          Header call) {
  FifoEnd* fifo_end = fifo_end_of(state, handshake.fifo_end);
  if (handshake.completes != 0) {
    *device::global(&fifo_end->messages) = handshake.message + 1;
    if (handshake.is_source) return_credit(handshake, fifo_end);
  }
  if (handshake.is_source || (state.task.ll && !handshake.is_proxied)) return;
  const Header header = tagged(call, handshake.message);
  if (handshake.is_proxied) device::store_relaxed(handshake.published + kLengthWord, bytes);
  device::store_relaxed(handshake.published + 1, header.second);
  device::store_release(handshake.published, header.first);
}

// Ends the stages of the lanes in `moved`. It follows a barrier, so each release covers what the whole team
// wrote. A warp's releases are one instruction, and so share one fence, whichever lanes they belong to.
TUTTI_DEVICE void publish_all(const Team& team, unsigned moved, Header call) {
  const TeamState& state = team.state();
  const Task& task = state.task;
  TUTTI_NO_UNROLL
  for (int tended = team.first_tended(); tended < task.operands; tended += team.threads) {
    int lane = task.lane_count - 1;
    TUTTI_NO_UNROLL
    while (lane > 0 && task.lanes[lane].first_operand > tended) --lane;
    const ActiveStage& active = state.stages[lane];
    if ((moved >> lane & 1) == 0) continue;
    const Handshake handshake = device::load_record(shared().handshakes[team.first_operand + tended]);
    const std::uint32_t members = active.stage.is_wide ? active.stage.moves : 1;
    if (handshake.published) publish(state, handshake, members * active.pitch, call);
  }
}

}  // namespace tutti::cuda
