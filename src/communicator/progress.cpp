#include "src/communicator/progress.hpp"

#include <algorithm>

#include "src/communicator/communicator.hpp"
#include "src/communicator/deadlock.hpp"
#include "src/health/diagnosis.hpp"
#include "src/health/suspicion.hpp"
#include "src/host/backoff.hpp"
#include "transport/shm/heap.hpp"

namespace tutti {
namespace {

using Clock = WaitTimer::Clock;

// The first difference in the ranks' histories is the cause; a stray message may be only its effect.
Error explain(const PendingCall& job, const host::Mismatch& mismatch) {
  const StatusTable& table = job.communicator->table();
  const int rank = job.communicator->rank();
  const Call& call = mismatch.mine;
  if (!is_collective(call.kind)) return disagreement(table, rank, call, mismatch.peer, mismatch.theirs);
  if (mismatch.theirs.number != call.number && !table.is_local(mismatch.peer))
    poll_until([&](Seconds waited) { return job.communicator->watchdog().failure() || waited > kNewsDelay; });
  // A message left over from an earlier call is set against that call.
  const std::optional<PastCall> then = table.slot(rank).host_history.at(mismatch.theirs.number);
  return past_disagreement(table, rank, mismatch.peer)
      .value_or(disagreement(table, rank,
                             then && then->call != common_part(mismatch.theirs) ? then->call : call,
                             mismatch.peer, mismatch.theirs));
}

Error explain(const PendingCall& job, const LinkLost& loss) {
  const FailureSuspicion inquest(job.communicator->table(), loss.peer);
  Watchdog& watchdog = job.communicator->watchdog();
  poll_until([&](Seconds) { return watchdog.failure() || inquest.is_over(job.communicator->settings()); });
  return watchdog.desertion(job.task.call, loss.peer, loss.what());
}

void finish_reading() {
#ifndef __SANITIZE_THREAD__  // which knows no fences
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

bool advance(PendingCall& job) {
  const bool moved = job.communicator->executor().advance(job.task);
  // Data that was read in a peer's buffer is good only if that peer had not given up by then.
  if (job.task.done() && job.task.call.count * size_of(job.task.call.type) > shm::kZeroCopyThreshold) {
    finish_reading();
    job.communicator->watchdog().check();
  }
  return moved;
}

// Throws if the peer has quit, and the job cannot move without it. True if it moved after all.
bool look_for_desertion(PendingCall& job, const host::Task::Cursor& cursor) {
  Communicator& communicator = *job.communicator;
  const int peer = cursor.awaited;
  if (peer == TUTTI_ANY_RANK) {
    int senders = 0;
    for (int rank = 0; rank < communicator.ranks(); ++rank)
      senders += communicator.table().state(rank) == RankState::present ? 1 : 0;
    if (!job.wait->hopeless.outlasted(senders == 1 && communicator.ranks() > 1, Seconds(1))) return false;
    fail(tuttiRemoteError, "{}: rank {} is waiting, but all other ranks have left.", title_of(job.task.call),
         communicator.rank());
  }
  const bool near = communicator.links().by_shared_memory(peer);
  // A peer that has left keeps its links open until its own messages have arrived, but makes no room.
  const bool makes_no_room = !near && !cursor.receiving &&
                             communicator.table().state(peer) == RankState::left && cursor.link &&
                             !cursor.link->in_transit();
  if (!(makes_no_room || communicator.watchdog().has_quit(peer, near)) ||
      (!near && !job.wait->hopeless.outlasted(true)))
    return false;
  // Its last message may have come since the last poll.
  if (advance(job)) return true;
  if (cursor.awaited == peer) throw communicator.watchdog().desertion(job.task.call, peer);
  return false;
}

// Asks why a job has not moved for a while, and throws if it never will. True if it moved after all.
bool review(PendingCall& job, std::span<const PendingCall> jobs, const ProgressLimit* shift) {
  const auto waits = [](const host::Task::Cursor& cursor) { return cursor.awaited != host::Task::kNobody; };
  const auto* first = std::ranges::find_if(job.task.cursors, waits);
  if (first == job.task.cursors.end()) return false;
  if (!job.wait) job.wait.emplace();
  Communicator& communicator = *job.communicator;
  const Call& call = job.task.call;
  if (is_collective(call.kind)) communicator.table().slot(communicator.rank()).host_history.restore(call);
  for (int peer = 0; peer < communicator.ranks(); ++peer) {
    if (const std::optional<Error> error = past_disagreement(communicator.table(), communicator.rank(), peer))
      throw Error(*error);
  }
  for (const host::Task::Cursor& cursor : job.task.cursors) {
    if (waits(cursor) && look_for_desertion(job, cursor)) return true;
  }
  if (!waits(*first)) return false;
  if (job.wait->timer.waited() > Seconds(1)) communicator.flush_trace();
  look_for_deadlock(job, *first, jobs, shift);
  communicator.roll().wait(communicator.settings(), job.wait->timer, call, first->awaited, false);
  return false;
}

void sleep(std::span<PendingCall> jobs, const ProgressLimit* shift, host::Backoff& backoff,
           Clock::duration waited) {
  Communicator* first = jobs.front().communicator;
  if (shift) waited = std::min(waited, shift->end - Clock::now());
  if (!first->links().connection_manager() &&
      std::ranges::all_of(jobs, [&](const PendingCall& job) { return job.communicator == first; })) {
    return backoff.sleep_at_doorbell(waited);
  }
  // No doorbell can end this sleep, so it adds at most a quarter to the wait.
  Waits waits;
  waits.within(waited / 4);
  for (const PendingCall& job : jobs) job.communicator->executor().add_waits(job.task, waits);
  if (shift && shift->wakeup) waits.add(*shift->wakeup, POLLIN);
  waits.sleep();
}

bool is_over(const ProgressLimit& shift, std::span<PendingCall> jobs) {
  if (!shift.news) return Clock::now() >= shift.end;
  return shift.news->load() ||
         std::ranges::any_of(jobs, [](const PendingCall& job) { return job.task.done(); });
}

void drive(std::span<PendingCall> jobs, const ProgressLimit* shift, PendingCall*& current) {
  Communicator& first = *jobs.front().communicator;
  host::Backoff backoff(first.table().doorbells()[first.rank()], first.cpu_pressure());
  while (true) {
    bool moved = false;
    bool done = true;
    for (PendingCall& job : jobs) {
      if (job.task.done()) continue;
      current = &job;
      job.communicator->watchdog().check();
      if (advance(job) || (backoff.about_to_sleep() && !moved && review(job, jobs, shift))) {
        moved = true;
        job.wait.reset();
      }
      done &= job.task.done();
    }
    if (done || (shift && is_over(*shift, jobs))) return;
    if (moved) {
      backoff.reset();
    } else {
      backoff.pause([&](auto waited) { sleep(jobs, shift, backoff, waited); });
    }
  }
}

[[noreturn]] void cut_short(std::span<PendingCall> jobs, const PendingCall& culprit, const Error& error) {
  const Error failure = culprit.communicator->fail(error);
  for (const PendingCall& job : jobs) {
    if (!job.task.done()) job.communicator->fail(group_aborted_error(failure));
  }
  throw Error(failure);
}

}  // namespace

void progress(std::span<PendingCall> jobs, const ProgressLimit* shift) {
  if (jobs.empty()) return;
  PendingCall* current = jobs.data();
  try {
    drive(jobs, shift, current);
  } catch (const host::Mismatch& mismatch) {
    cut_short(jobs, *current, explain(*current, mismatch));
  } catch (const LinkLost& loss) {
    cut_short(jobs, *current, explain(*current, loss));
  } catch (const std::exception& error) {
    cut_short(jobs, *current, as_error(error));
  }
}

}  // namespace tutti
