// Device code that runs the moves of one stage. They need no barrier between them.
#pragma once

#include "cuda/kernel/copy.hpp"
#include "cuda/kernel/reduce.hpp"

namespace tutti::cuda {

// In copy_stage() and reduce_move(), `index` is the stage's place in the team's state.
TUTTI_DEVICE_OUTLINED void copy_stage(int index) {
  const Team team = own_team();
  const auto [stage, pitch] = device::load_record(team.state().stages[index]);
  const int first = team.first_operand + stage.first_operand;
  if (team.task().ll) return copy_ll(team, first, stage.moves, stage.destinations, pitch);
  copy_simple(team, first, stage.moves, stage.destinations, pitch);
}

TUTTI_DEVICE_OUTLINED void reduce_move(int index, int move) {
  const Team team = own_team();
  const Task& task = team.task();
  const auto [stage, pitch] = device::load_record(team.state().stages[index]);
  const std::uint32_t unit = task.ll ? kLlUnitBytes : kChunkBytes;
  if (team.thread * unit >= pitch) return;
  const int operands = stage.sources + stage.destinations;
  const int first = team.first_operand + stage.first_operand + move * operands;
  const bool has_few_whole_sources = !task.ll && stage.sources <= 4 && are_whole(first, operands, pitch);
  reduce_as(task.type, task.reduction.reduce_op,
            {first, stage.sources, stage.destinations, task.ll, has_few_whole_sources},
            {team.thread * unit, team.threads * unit, pitch}, task.reduction.divisor(stage.finishes));
}

}  // namespace tutti::cuda
