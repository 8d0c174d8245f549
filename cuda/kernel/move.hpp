// Device code that runs the moves of one stage. They need no barrier between them.
#pragma once

#include "cuda/kernel/copy.hpp"
#include "cuda/kernel/reduce.hpp"

namespace tutti::cuda {

TUTTI_DEVICE void move_data(const Team& team, int first, Stage stage, std::uint32_t pitch, bool ll) {
  if (stage.sources == 1) {
    if (ll) return copy_ll(team.thread, team.threads, first, stage.moves, stage.destinations, pitch);
    return copy_simple(team.thread, team.threads, first, stage.moves, stage.destinations, pitch);
  }
  const Task& task = team.task();
  const std::uint32_t unit = ll ? kLlUnitBytes : kChunkBytes;
  if (team.thread * unit >= pitch) return;
  TUTTI_NO_UNROLL
  for (const int past = first + stage.operands(); first < past; first += stage.sources + stage.destinations) {
    reduce_as(task.type, task.reduction.fold, {first, stage.sources, stage.destinations, ll},
              {team.thread * unit, team.threads * unit, pitch},
              stage.finishes ? task.reduction.last_divisor : 1);
  }
}

}  // namespace tutti::cuda
