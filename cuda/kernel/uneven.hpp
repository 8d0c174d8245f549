// Device code for tasks whose blocks differ in length. Each move is as long as its own block's tile, and
// after the first tile a move with nothing to carry is left out, as its peers leave it out.
#pragma once

#include <cstdint>

#include "cuda/kernel/copy.hpp"
#include "cuda/kernel/job.hpp"

namespace tutti::cuda {

// Copies the task's blocks to where its stripe reads them. The next barrier publishes them.
TUTTI_DEVICE void load_blocks(const Team& team, const Arguments& arguments, int index) {
  constexpr int kTaskChunks = sizeof(Task) / kChunkBytes;
  constexpr int kBlockChunks = sizeof(UnevenBlock) / kChunkBytes;
  const int chunks =
      kBlockChunks * from_task(arguments, index, [](const Task& task) { return task.uneven_blocks; });
  TUTTI_NO_UNROLL
  for (int chunk = team.thread; chunk < chunks; chunk += team.threads) {
    UnevenBlock* blocks = nullptr;
    const int at = chunk + kBlockChunks * from_task(arguments, index, [&](const Task& task) {
                             blocks = blocks_of(task, team.state().stripe);
                             return task.first_block;
                           });
    device::store16(reinterpret_cast<Chunk*>(blocks) + chunk,
                    chunk_of_task(arguments, arguments.task_count + at / kTaskChunks, at % kTaskChunks));
  }
}

// The input or output block that one of a move's specs names. Most moves have it first or last.
TUTTI_DEVICE OperandSpec user_block_in(const OperandSpec* specs, int count) {
  OperandSpec spec = load_global(specs);
  TUTTI_NO_UNROLL
  while (spec.where > Where::output) spec = load_global(specs + --count);
  return spec;
}

// Like prepare(), for an uneven task.
TUTTI_DEVICE_OUTLINED Operand prepare_uneven(int lane, int watched) {
  const Team team = own_team();
  TeamState& state = team.state();
  const Task& task = state.task;
  const LaneCursor at = state.cursor.lanes[lane];
  const int index = watched - task.lanes[lane].first_operand;
  const Stage* in_program = stage_of(task, task.lanes[lane], at);
  const Stage stage = load_global(in_program);
  auto pitch = static_cast<std::uint32_t>(task.tiling.pitch(at.tile));
  Located located{};
  if (index < stage.operands()) {
    const int per_move = stage.sources + stage.destinations;
    const int move = index / per_move;
    const int member = stage.is_wide ? move : 0;
    const OperandSpec* specs = specs_of(in_program) + (move - member) * per_move;
    const OperandSpec spec = load_global(specs + (index - move * per_move));
    const OperandSpec named = spec.where > Where::output ? user_block_in(specs, per_move) : spec;
    const bool is_input = named.where == Where::input;
    const UnevenBlock block = uneven_block(state, is_input, block_of(task, named, at, member, stage.run));
    const std::uint64_t start = at.tile * block.tile;
    const auto bytes = static_cast<std::uint32_t>(block.place.tile_length(start, block.tile));
    if (!stage.is_wide) pitch = div_up(bytes, kChunkBytes) * kChunkBytes;
    if (pitch != 0 || at.tile == 0) {
      located = spec.where > Where::output
                    ? locate_staging(state, spec, at, member, stage.run, pitch, block.ll != 0)
                    : locate_bytes(task, is_input, block.place.offset + start, bytes, kChunkBytes);
    }
  }
  if (index == 0) device::store_record(state.stages[lane], {stage, pitch});
  share(team.first_operand + watched, located);
  return located.operand;
}

// Like copy_stage(), for an uneven stage that is not wide. Each move has a length and a protocol of its own.
TUTTI_DEVICE_OUTLINED void copy_uneven_stage(int index) {
  Team team = own_team();
  const Stage stage = device::load_record(team.state().stages[index].stage);
  int first = team.first_operand + stage.first_operand;
  TUTTI_NO_UNROLL
  for (int move = 0; move < stage.moves; ++move, first += 1 + stage.destinations) {
    const std::uint32_t pitch = div_up(shared().operands[first].bytes, kChunkBytes) * kChunkBytes;
    std::uint32_t flags = 0;
    TUTTI_NO_UNROLL
    for (int operand = first; operand <= first + stage.destinations; ++operand)
      flags |= shared().extents[operand].flag;
    flags != 0 ? copy_ll(team, first, 1, stage.destinations, pitch)
               : copy_simple(team, first, 1, stage.destinations, pitch);
    // Each move starts on another warp, so that short ones run side by side.
    team.thread = (team.thread + kWarpThreads) & (team.threads - 1);
  }
}

}  // namespace tutti::cuda
