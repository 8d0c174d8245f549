#include "src/communicator/progress.hpp"

#include <algorithm>

#include "src/communicator/communicator.hpp"
#include "src/health/diagnosis.hpp"
#include "src/health/mismatch.hpp"
#include "src/host/backoff.hpp"
#include "transport/shm/heap.hpp"
#include "transport/socket/process.hpp"

namespace tutti {
namespace {

// The first difference in the ranks' histories is the cause; a stray message may be only its effect.
Error explain(Communicator& communicator, const host::Mismatch& mismatch) {
  const StatusTable& table = communicator.table();
  const int rank = communicator.rank();
  const auto& [mine, peer, theirs] = std::tie(mismatch.mine, mismatch.peer, mismatch.theirs);
  if (!is_collective(mine.kind)) return mismatch_error(table, rank, mine, peer, theirs);
  // A remote peer's history comes once its calls have stood still.
  if (theirs.number != mine.number && !table.is_local(peer))
    poll_until([&](Seconds waited) {
      return communicator.watchdog().failure() || waited > 2 * timeouts::kOverlay + timeouts::kNoticeDelay;
    });
  // A message left over from an earlier call is set against that call.
  const std::optional<PastCall> then = table.slot(rank).host_history.at(theirs.number);
  return find_mismatch(table, rank, peer, table.calls(peer))
      .value_or(mismatch_error(table, rank, then && then->call != common_part(theirs) ? then->call : mine,
                               peer, theirs));
}

void finish_reading() {
#ifndef __SANITIZE_THREAD__  // which knows no fences
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

bool advance(PendingCall& call) try {
  if (call.loss) return false;
  const bool moved = call.communicator->advance(call.task);
  // Data that was read in a peer's buffer is good only if that peer had not given up by then.
  if (call.task.done() && call.task.call.count * size_of(call.task.call.type) > shm::kZeroCopyThreshold) {
    finish_reading();
    call.communicator->watchdog().check();
  }
  return moved;
} catch (const LinkLost& loss) {
  // This counts as a move, so that the sleeps start short again. The notice that explains it is near.
  call.loss = loss;
  return true;
}

// True if that rank's wait needs a call that this rank can make only after `own` has ended.
bool holds_up(const PendingCall& own, std::span<const PendingCall> calls, int peer,
              const WaitRecord& theirs) {
  Communicator& communicator = *own.communicator;
  if (communicator.table().state(communicator.rank()) != RankState::present) return false;
  if (theirs.call.tagged != 0)
    return !communicator.executor().tag_matcher().has_matched(peer, theirs.call.kind, theirs.serial);
  const Call& mine = own.task.call;
  const bool is_queued_behind = is_collective(mine.kind) && is_collective(theirs.call.kind) &&
                                precedes(mine.number, theirs.call.number);
  if (!is_queued_behind && communicator.counts().has_begun(peer, theirs.call)) return false;
  // A sender that lacks only room gets it from an earlier call, which may be waiting for a rank that is late.
  return std::ranges::none_of(calls, [&](const PendingCall& other) {
    const host::Task& task = other.task;
    if (other.communicator != &communicator || task.done() || task.tag_request ||
        task.queue == own.task.queue)
      return false;
    if (is_collective(theirs.call.kind)) return is_collective(task.call.kind);
    return theirs.call.kind == Kind::send && task.call.kind == Kind::receive && task.call.root == peer;
  });
}

// A call's lanes may wait for different peers. One that has quit matters most.
const host::Task::Cursor* waiting_lane(const PendingCall& call) {
  const host::Task::Cursor* first = nullptr;
  for (const host::Task::Cursor& cursor : call.task.cursors) {
    if (cursor.awaited >= 0 && call.communicator->table().state(cursor.awaited) > RankState::present &&
        (!cursor.receiving || call.communicator->links().by_shared_memory(cursor.awaited) ||
         call.communicator->table().state(cursor.awaited) == RankState::revoked))
      return &cursor;
    if (!first && cursor.awaited != host::Task::kNobody) first = &cursor;
  }
  return first;
}

// Tells the watchdog about a call that has not moved for a while. Returns how long the thread may sleep.
[[gnu::noinline]] Seconds review(PendingCall& call, std::span<const PendingCall> calls, bool blocks) {
  const host::Task::Cursor* lane = waiting_lane(call);
  const LinkLost* loss = call.loss ? &*call.loss : nullptr;
  if (!lane && !loss) return timeouts::kTick;
  Communicator& communicator = *call.communicator;
  const Time now = steady_now();
  WaitState& state = call.wait ? *call.wait : call.wait.emplace(now);
  Wait wait{.call = call.task.call, .peer = loss ? loss->peer : lane->awaited, .tries = ++call.tries};
  // A call that is queued behind this one has no wait of its own to report.
  wait.overdue = std::ranges::any_of(calls, [&](const PendingCall& each) {
    return each.request && each.request->overdue &&
           (&each == &call || (!call.task.tag_request && each.task.queue == call.task.queue));
  });
  if (call.task.tag_request)
    wait.serial = communicator.executor().tag_matcher().serial_of(*call.task.tag_request);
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
    return holds_up(call, calls, peer, theirs);
  };
  if (blocks && on_programs_thread()) wait.holds_up = std::cref(own_holds_up);
  return communicator.watchdog().judge(wait, state, now);
}

void sleep(std::span<PendingCall> calls, const ProgressLimit* limit, Seconds waited, Seconds longest) {
  Communicator& first = *calls.front().communicator;
  if (limit) longest = std::min(longest, limit->end - steady_now());
  if (longest <= Seconds(0)) return;
  const auto is_firsts = [&](const PendingCall& call) { return call.communicator == &first; };
  if (!first.links().connections() && std::ranges::all_of(calls, is_firsts)) {
    // A ring can be missed, so the sleeps start short.
    longest = std::min(longest, std::max(waited, timeouts::kTick / 100));
    return first.table().doorbells()[first.rank()].sleep(
        std::chrono::duration_cast<std::chrono::nanoseconds>(longest));
  }
  // No doorbell can end this sleep, so it adds at most a quarter to the wait.
  Waits waits;
  waits.within(std::min(longest, waited / 4));
  for (const PendingCall& call : calls) {
    if (!call.loss) call.communicator->executor().add_waits(call.task, waits);
  }
  if (limit && limit->wakeup) waits.add(*limit->wakeup, POLLIN);
  waits.sleep();
}

bool is_over(const ProgressLimit& limit, std::span<PendingCall> calls) {
  if (!limit.has_new_calls) return steady_now() >= limit.end;
  return limit.has_new_calls->load() ||
         std::ranges::any_of(calls, [](const PendingCall& call) { return call.task.done(); });
}

void drive(std::span<PendingCall> calls, const ProgressLimit* limit, const std::function<void()>& interrupt,
           PendingCall*& current) {
  Communicator& first = *calls.front().communicator;
  host::Backoff backoff(first.table().doorbells()[first.rank()], first.cpu_pressure());
  while (true) {
    bool moved = false;
    bool done = true;
    Seconds longest_sleep = timeouts::kTick;
    for (PendingCall& call : calls) {
      if (call.task.done()) continue;
      current = &call;
      call.communicator->watchdog().check();
      if (advance(call)) {
        moved = true;
        call.wait.reset();
      } else if (backoff.about_to_sleep() && !moved) {
        longest_sleep = std::min(longest_sleep, review(call, calls, limit == nullptr));
      }
      done &= call.task.done();
    }
    if (done || (limit && is_over(*limit, calls))) return;
    if (interrupt && backoff.about_to_sleep()) interrupt();
    moved ? backoff.reset()
          : backoff.pause([&](Seconds waited) { sleep(calls, limit, waited, longest_sleep); });
  }
}

[[noreturn]] void cut_short(std::span<PendingCall> calls, const PendingCall& culprit, const Error& error) {
  const Error failure = culprit.communicator->fail(error);
  for (const PendingCall& call : calls) {
    if (!call.task.done()) call.communicator->fail(group_aborted_error(failure));
  }
  throw Error(failure);
}

}  // namespace

void progress(std::span<PendingCall> calls, const ProgressLimit* limit,
              const std::function<void()>& interrupt) {
  if (calls.empty()) return;
  PendingCall* current = calls.data();
  try {
    drive(calls, limit, interrupt, current);
  } catch (const host::Mismatch& mismatch) {
    cut_short(calls, *current, explain(*current->communicator, mismatch));
  } catch (const std::exception& error) {
    cut_short(calls, *current, as_error(error));
  }
}

}  // namespace tutti
