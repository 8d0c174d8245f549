// Device code that tells the host what a job waits for, and asks it whether to give up. A kernel gives up
// only when the host says so, even after a mismatch, so the error is always known before the stream goes on.
#pragma once

#include <cstdint>

#include "cuda/kernel/operands.hpp"

namespace tutti::cuda {

// The stop flag is a bus away, so a job looks at it only this often.
inline constexpr std::uint64_t kLookNanoseconds = 2'000'000;

TUTTI_DEVICE KernelStatus* status_of(const TeamState& state, int stripe) {
  return device::global(state.task.comm)->statuses + (state.task.first_slot + stripe);
}

TUTTI_DEVICE bool must_stop(const TeamState& state) {
  return device::load_relaxed(device::global(state.task.comm)->stop) != 0;
}

TUTTI_DEVICE void store_header(Header* to, Header header) {
  device::store_release(&to->first, header.first);
  device::store_release(&to->second, header.second);
}

// A receive's messages have the header of the send, so its own call must be made from that.
TUTTI_DEVICE void report_wait(const TeamState& state, int peer, std::uint64_t wait) {
  KernelStatus* status = status_of(state, state.stripe);
  Call call = call_in(numbered(state.task.header, state.number));
  call.kind = state.task.kind;
  if (call.kind == Kind::receive) call.root = peer;
  device::store_release(&status->peer, static_cast<std::uint64_t>(peer));
  device::store_release(&status->heartbeats, device::load_relaxed(&status->heartbeats) + 1);
  store_header(&status->call, header_of(call));
  device::store_release(&status->state, wait);
}

// This has no fence, which would cost a trip over the bus. The tags show the host whether both words have
// come.
TUTTI_DEVICE void report_start(const TeamState& state) {
  const Header header = tagged(numbered(state.task.header, state.number), state.number);
  Header* latest = &status_of(state, 0)->latest;
  device::store_relaxed(&latest->first, header.first);
  device::store_relaxed(&latest->second, header.second);
}

// Called by thread 0.
TUTTI_DEVICE void end_wait(TeamState& state) {
  if (state.cursor.reported)
    device::store_release(&status_of(state, state.stripe)->state, KernelStatus::kFine);
  state.cursor.reported = false;
  state.cursor.waiting_since = 0;
}

TUTTI_DEVICE bool look_is_due(Cursor& cursor, std::uint64_t now) {
  if (cursor.next_look == 0) cursor.next_look = now + kLookNanoseconds;
  if (cursor.next_look - now <= kLookNanoseconds) return false;  // due too if the clock was set back
  cursor.next_look = now + kLookNanoseconds;
  return true;
}

// Reports a message of another call if there is one, and otherwise the first peer that is late.
TUTTI_DEVICE void report_cause(const Team& team, unsigned stuck_lanes) {
  const TeamState& state = team.state();
  int late_peer = -1;
  TUTTI_NO_UNROLL
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    TUTTI_NO_UNROLL
    for (int i = 0; (stuck_lanes >> lane & 1) != 0 && i < state.stages[lane].stage.operands(); ++i) {
      const Handshake& handshake = shared().handshakes[team.first_operand_of(lane) + i];
      if (!handshake.awaited) continue;
      if (late_peer < 0) late_peer = handshake.peer;
      const Header seen = load_awaited(handshake);
      if (!handshake.is_source || !stamps(seen, handshake.message) ||
          is_ready(handshake, seen, numbered(state.task.header, state.number)))
        continue;
      store_header(&status_of(state, state.stripe)->theirs, seen);
      return report_wait(state, handshake.peer, KernelStatus::kMismatch);
    }
  }
  report_wait(state, late_peer, state.cursor.waiting_since);
}

// Called by thread 0 when none of the `stuck_lanes` could start. True if the job must give up.
TUTTI_DEVICE_OUTLINED bool review_wait(Team team, unsigned stuck_lanes) {
  Cursor& cursor = team.state().cursor;
  const std::uint64_t now = device::nanoseconds() | 1;
  if (cursor.waiting_since == 0) cursor.waiting_since = now;
  if (!look_is_due(cursor, now)) return false;
  if (must_stop(team.state())) return true;
  if (now - cursor.waiting_since < kLookNanoseconds) return false;
  report_cause(team, stuck_lanes);
  cursor.reported = true;
  return false;
}

// Called by any thread that has waited long for LL data whose header has come, which means that the sender
// has died or stalled in the midst of a move. True if the thread must give up.
TUTTI_DEVICE_OUTLINED bool review_stall(int operand) {
  const TeamState& state = shared().teams[shared().extents[operand].team];
  own_stall() = must_stop(state) ? Stall::gave_up : Stall::reported;
  // All the team's threads must give the wait the same number, so that is not a time.
  const std::uint64_t wait = std::uint64_t{state.number} << 16 | shared().extents[operand].flag;
  report_wait(state, shared().handshakes[operand].peer, wait);
  return own_stall() == Stall::gave_up;
}

}  // namespace tutti::cuda
