#include "src/communicator/review.hpp"

#include <algorithm>

#include "src/communicator/communicator.hpp"
#include "transport/socket/process.hpp"

namespace tutti {
namespace {

// True if that rank's wait needs a call that this rank can make only after `own` has ended.
bool holds_up(Communicator& communicator, const PendingCall& own, int peer, const WaitRecord& theirs) {
  if (communicator.table().state(communicator.rank()) != RankState::present) return false;
  if (theirs.call.tagged != 0)
    return !communicator.executor().tag_matcher().has_matched(peer, theirs.call.kind, theirs.serial);
  const Call& mine = own.call;
  const bool is_queued_behind = is_collective(mine.kind) && is_collective(theirs.call.kind) &&
                                precedes(mine.number, theirs.call.number);
  if (!is_queued_behind && communicator.counts().has_begun(peer, theirs.call)) return false;
  // A sender that lacks only room gets it from an earlier call, which may be waiting for a rank that is late.
  return std::ranges::none_of(communicator.calls().all(), [&](const host::Task& task) {
    if (task.call.tagged != 0 || task.queue == own.queue) return false;
    if (is_collective(theirs.call.kind)) return is_collective(task.call.kind);
    return theirs.call.kind == Kind::send && task.call.kind == Kind::receive && task.call.root == peer;
  });
}

// A call's lanes may wait for different peers. One that has quit matters most.
const host::Task::Cursor* waiting_lane(Communicator& communicator, const PendingCall& call) {
  const host::Task::Cursor* first = nullptr;
  for (const host::Task::Cursor& cursor : call.cursors) {
    if (cursor.awaited >= 0 && communicator.table().state(cursor.awaited) > RankState::present &&
        (!cursor.receiving || communicator.links().by_shared_memory(cursor.awaited) ||
         communicator.table().state(cursor.awaited) == RankState::revoked))
      return &cursor;
    if (!first && cursor.awaited != host::Task::kNobody) first = &cursor;
  }
  return first;
}

// Tells the watchdog about a call that has not moved for a while. Returns how long the thread may sleep.
Seconds review(Communicator& communicator, PendingCall& call, bool blocks) {
  communicator.executor().describe_wait(call);
  const host::Task::Cursor* lane = waiting_lane(communicator, call);
  const LinkLost* loss = call.loss ? &*call.loss : nullptr;
  if (!lane && !loss) return timeouts::kTick;
  if (std::exchange(call.moves_before_wait, call.moves) != call.moves) call.wait.reset();
  const Time now = steady_now();
  if (!call.wait) call.wait = std::make_unique<WaitState>(now);
  WaitState& state = *call.wait;
  Wait wait{.call = call.call, .peer = loss ? loss->peer : lane->awaited, .tries = ++call.tries};
  // A call that is queued behind this one has no wait of its own to report.
  for (const host::Task* each = &call; each && !wait.overdue; each = each->next) {
    const std::shared_ptr<Request>& request = static_cast<const PendingCall*>(each)->request;
    wait.overdue = request && request->overdue;
  }
  if (call.call.tagged != 0) wait.serial = communicator.executor().tag_matcher().serial_of(call);
  if (loss) {
    wait.loss = loss->what();
  } else if (wait.peer != TUTTI_ANY_RANK) {
    wait.over_network = !communicator.links().by_shared_memory(wait.peer);
    // A peer that has left keeps its links open until its own messages have arrived, but makes no room.
    const bool lacks_room = wait.over_network && !lane->receiving && lane->link && !lane->link->in_transit();
    wait.link_reports_exit = wait.over_network && !lacks_room;
    wait.needs_peer = !wait.over_network || (lane->receiving && lane->link) ||
                      (lacks_room && state.timer.waited(now) > timeouts::kBlockedSend);
  }
  const auto own_holds_up = [&](int peer, const WaitRecord& theirs) {
    return holds_up(communicator, call, peer, theirs);
  };
  if (blocks) wait.holds_up = std::cref(own_holds_up);
  return communicator.watchdog().judge(wait, state, now);
}

}  // namespace

Seconds review_waits(Communicator& communicator, bool blocks) {
  blocks = blocks && on_programs_thread();
  Seconds longest_sleep = timeouts::kTick;
  for (PendingCall& call : communicator.calls().all())
    longest_sleep = std::min(longest_sleep, review(communicator, call, blocks));
  return longest_sleep;
}

}  // namespace tutti
