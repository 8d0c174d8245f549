// Device code that tells the host what a job waits for, and asks it whether to give up. A kernel gives up
// only when the host says so, even after a mismatch, so the error is always known before the stream goes on.
#pragma once

#include <cstdint>

#include "cuda/kernel/operands.hpp"

namespace tutti::cuda {

// The stop flag is in host memory, which is slow to read, so a job checks it only this often.
inline constexpr std::uint64_t kCheckNanoseconds = 2'000'000;
// Reading the clock slows a poll, so a job that waits does it only this often.
inline constexpr unsigned kPollsPerReview = 64;

TUTTI_DEVICE KernelStatus* status_of(const Task& task, int stripe) {
  return device::global(task.comm)->statuses + (task.first_slot + stripe);
}

TUTTI_DEVICE bool must_stop(const TeamState& state) {
  return device::load_relaxed(device::global(state.task.comm)->stop) != 0;
}

TUTTI_DEVICE void store_header(Header* to, Header header) {
  device::store_release(&to->first, header.first);
  device::store_release(&to->second, header.second);
}

// Tells the host whom the job waits for, and in which call. A receive's messages have the send's header, so
// the receive's own call is rebuilt from that.
TUTTI_DEVICE_OUTLINED void report_wait(int operand_index, std::uint64_t wait) {
  const TeamState& state = own_team().state();
  const Operand& operand = shared().operands[operand_index];
  const int peer = peer_in(operand.fifo_end, state.task.ranks);
  KernelStatus* status = status_of(state.task, state.stripe);
  Call call = call_in(header_for(state, operand));
  call.kind = state.task.kind;
  if (call.kind == Kind::receive) call.root = peer;
  device::store_release(&status->peer, static_cast<std::uint64_t>(peer));
  device::store_release(&status->heartbeats, device::load_relaxed(&status->heartbeats) + 1);
  store_header(&status->call, header_of(call));
  device::store_release(&status->state, wait);
}

// Tells the host that a collective has begun. There is no fence, which would cost a trip over the bus. The
// tags show the host whether both words have come.
TUTTI_DEVICE void report_start(const Task& task, std::uint32_t number) {
  const Header header = tagged(numbered(task.header, number), number);
  Header* latest = &status_of(task, 0)->latest;
  device::store_relaxed(&latest->first, header.first);
  device::store_relaxed(&latest->second, header.second);
}

// Tells the host that the job's wait is over. Only one thread calls this.
TUTTI_DEVICE void end_wait(TeamState& state) {
  if (state.cursor.reported)
    device::store_release(&status_of(state.task, state.stripe)->state, KernelStatus::kFine);
  state.cursor.reported = false;
  state.cursor.waiting_since = 0;
}

TUTTI_DEVICE bool check_is_due(Cursor& cursor, std::uint64_t now) {
  if (cursor.next_check == 0) cursor.next_check = now + kCheckNanoseconds;
  if (cursor.next_check - now <= kCheckNanoseconds) return false;  // due too if the clock was set back
  cursor.next_check = now + kCheckNanoseconds;
  return true;
}

// Reports a message of another call if there is one, and otherwise the first peer that is late.
TUTTI_DEVICE void report_cause(const Team& team, int operands, unsigned stuck_lanes) {
  const TeamState& state = team.state();
  int cause = -1;
  std::uint64_t wait = state.cursor.waiting_since;
  TUTTI_NO_UNROLL
  for (int i = 0; i < operands && wait != KernelStatus::kMismatch; ++i) {
    const Operand& operand = shared().operands[team.first_operand + i];
    if ((stuck_lanes >> team.lane_of(i) & 1) == 0 || !operand.awaited) continue;
    const Header seen = load_awaited(operand);
    if (operand.is_source && has_tag(seen, operand.message) &&
        !is_ready(operand, seen, header_for(state, operand))) {
      store_header(&status_of(state.task, state.stripe)->theirs, seen);
      wait = KernelStatus::kMismatch;
    }
    if (cause < 0 || wait == KernelStatus::kMismatch) cause = team.first_operand + i;
  }
  if (cause >= 0) report_wait(cause, wait);
}

// Checks the stop flag and reports a long wait. Thread 0 calls this when none of the `stuck_lanes` could
// start. Returns true if the job must give up.
TUTTI_DEVICE_OUTLINED bool review_wait(int operands, unsigned stuck_lanes) {
  const Team team = own_team();
  Cursor& cursor = team.state().cursor;
  const std::uint64_t now = device::nanoseconds() | 1;
  if (cursor.waiting_since == 0) cursor.waiting_since = now;
  if (!check_is_due(cursor, now)) return false;
  if (must_stop(team.state())) return true;
  if (now - cursor.waiting_since < kCheckNanoseconds) return false;
  report_cause(team, operands, stuck_lanes);
  cursor.reported = true;
  return false;
}

// A thread calls this when it has waited long for LL data whose header has come, which means that the sender
// has died or stalled in the midst of a move. Returns true if the thread must give up.
TUTTI_DEVICE_OUTLINED bool review_stall(int index) {
  if (own_stall() == Stall::trying) own_stall() = Stall::gave_up;
  if (own_stall() == Stall::gave_up) return true;
  const TeamState& state = own_team().state();
  own_stall() = must_stop(state) ? Stall::gave_up : Stall::reported;
  // All the team's threads must give the wait the same number, so the number cannot be a time.
  report_wait(index, std::uint64_t{state.number} << 16 | shared().extents[index].flag);
  return own_stall() == Stall::gave_up;
}

// Returns true if any thread gave up. Call it after a barrier that some thread has reached with a stall.
TUTTI_DEVICE_OUTLINED bool has_given_up() {
  const Team team = own_team();
  const Stall stall = own_stall();
  own_stall() = Stall::none;
  if (team.leads()) team.state().cursor.reported = true;
  return device::barrier_or(team.barrier(), stall == Stall::gave_up);
}

// Returns true if the job must give up. All threads call this when a poll has failed.
TUTTI_DEVICE bool must_give_up(const Team& team, int operands, unsigned stuck_lanes) {
  return device::barrier_or(team.barrier(), team.leads() && review_wait(operands, stuck_lanes));
}

}  // namespace tutti::cuda
