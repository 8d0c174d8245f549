// The interpreter runs any program. All threads of a team take every branch here together, and nothing waits
// in one place: a team polls its job's lanes in turn.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/job.hpp"
#include "cuda/kernel/move.hpp"

namespace tutti::cuda {

// Called by thread 0 after a turn in which the lanes in `moved` ran their stages.
TUTTI_DEVICE void advance(TeamState& state, unsigned moved) {
  end_wait(state);
  TUTTI_NO_UNROLL
  for (int lane = 0; moved != 0; ++lane, moved >>= 1) {
    if ((moved & 1) == 0) continue;
    LaneCursor at = state.cursor.lanes[lane];
    const Stage& stage = state.stages[lane].stage;
    if (++at.repeat == stage.repeats) at = {at.tile, at.word + stage.words, 0};
    if (at.word == state.task.lanes[lane].words) at = {at.tile + state.task.stripes, 0, 0};
    state.cursor.lanes[lane] = at;
  }
}

// Whether the lane's next stage can start. `prepared` has a bit for each lane whose operands are current.
TUTTI_DEVICE Outcome try_to_start(const Team& team, int lane, unsigned& prepared) {
  const TeamState& state = team.state();
  const Task& task = state.task;
  const LaneCursor at = state.cursor.lanes[lane];
  if (at.tile >= task.tiling.tiles) return Outcome::finished;
  if (const int after = task.lanes[lane].after; after >= 0 && state.cursor.lanes[after].tile <= at.tile)
    return Outcome::stuck;
  if ((prepared >> lane & 1) == 0) prepare(team, lane, at);
  prepared |= 1U << lane;
  if (!device::barrier_and(team.barrier(), poll_all(team, lane))) return Outcome::stuck;
  if (task.ll) announce_all(team, lane);
  return Outcome::moved;
}

// Runs the next stage of each lane whose peers are ready, and then tells all those peers with one fence.
TUTTI_DEVICE Outcome take_turn(unsigned& prepared) {
  constexpr unsigned kStuck = 1U << kMaxLanes;
  unsigned moved = 0;  // a bit for each lane, and kStuck
  TUTTI_NO_UNROLL
  for (int lane = 0; lane < own_team().task().lane_count; ++lane) {
    const Team team = own_team();
    const Outcome outcome = try_to_start(team, lane, prepared);
    if (outcome == Outcome::stuck) moved |= kStuck;
    if (outcome != Outcome::moved) continue;
    moved |= 1U << lane;
    move_data(team, lane);
  }
  if (moved % kStuck == 0) return moved == 0 ? Outcome::finished : Outcome::stuck;
  const Team team = own_team();
  if (!end_moves(team)) return Outcome::failed;
  publish_all(team, moved);
  if (team.leads()) advance(team.state(), moved % kStuck);
  device::barrier(team.barrier());
  prepared &= ~moved;
  return Outcome::moved;
}

// A job that shares its team returns as soon as it would have to wait.
TUTTI_DEVICE_OUTLINED Outcome interpret(bool shares_team) {
  if (own_team().state().queue_has_failed) return Outcome::failed;
  unsigned prepared = 0;
  for (unsigned polls = 1;; ++polls) {
    const Outcome outcome = take_turn(prepared);
    if (outcome == Outcome::moved) continue;
    if (outcome != Outcome::stuck) return outcome;
    const Team team = own_team();
    if ((shares_team || polls % kPollsPerReview == 0) && must_give_up(team, team.task().operands, prepared))
      return Outcome::failed;
    if (shares_team) return Outcome::stuck;
    device::pause();
  }
}

}  // namespace tutti::cuda
