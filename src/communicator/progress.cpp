#include "src/communicator/progress.hpp"

#include <algorithm>

#include "src/board/diagnosis.hpp"
#include "src/board/inquest.hpp"
#include "src/communicator/communicator.hpp"
#include "src/communicator/deadlock.hpp"
#include "src/host/backoff.hpp"
#include "transport/shm/heap.hpp"

namespace tutti {
namespace {

using Clock = Patience::Clock;

// The first difference in the ranks' histories is the cause; a stray message may be only its effect.
Error explain(const Job& job, const host::Mismatch& mismatch) {
  const Board& board = job.communicator->board();
  const int rank = job.communicator->rank();
  const Call& call = mismatch.mine;
  if (!is_collective(call.kind)) return disagreement(board, rank, call, mismatch.peer, mismatch.theirs);
  if (mismatch.theirs.number != call.number && !board.is_local(mismatch.peer))
    nap_until([&](Seconds waited) { return job.communicator->monitor().failure() || waited > kNewsDelay; });
  // A message left over from an earlier call is set against that call.
  const std::optional<PastCall> then = board.seat(rank).host_history.at(mismatch.theirs.number);
  return past_disagreement(board, rank, mismatch.peer)
      .value_or(disagreement(board, rank,
                             then && then->call != common_part(mismatch.theirs) ? then->call : call,
                             mismatch.peer, mismatch.theirs));
}

Error explain(const Job& job, const LinkLost& loss) {
  const Inquest inquest(job.communicator->board(), loss.peer);
  Monitor& monitor = job.communicator->monitor();
  nap_until([&](Seconds) { return monitor.failure() || inquest.is_over(job.communicator->settings()); });
  return monitor.desertion(job.task.call, loss.peer, loss.what());
}

void finish_reading() {
#ifndef __SANITIZE_THREAD__  // which knows no fences
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

bool advance(Job& job) {
  const bool moved = job.communicator->executor().advance(job.task);
  // Data that was read in a peer's buffer is good only if that peer had not given up by then.
  if (job.task.done() && job.task.call.count * size_of(job.task.call.type) > shm::kMostNeverLent) {
    finish_reading();
    job.communicator->monitor().check();
  }
  return moved;
}

// Throws if the peer has quit, and the job cannot move without it. True if it moved after all.
bool look_for_desertion(Job& job, const host::Task::Cursor& cursor) {
  Communicator& communicator = *job.communicator;
  const int peer = cursor.awaited;
  if (peer == TUTTI_ANY_RANK) {
    int senders = 0;
    for (int rank = 0; rank < communicator.ranks(); ++rank)
      senders += communicator.board().presence(rank) == Presence::present ? 1 : 0;
    if (!job.wait->hopeless.outlasted(senders == 1 && communicator.ranks() > 1, Seconds(1))) return false;
    fail(tuttiRemoteError, "{}: rank {} is waiting, but all other ranks have left.", title_of(job.task.call),
         communicator.rank());
  }
  const bool near = communicator.router().by_shared_memory(peer);
  // A peer that has left keeps its links open until its own messages have arrived, but makes no room.
  const bool makes_no_room = !near && !cursor.receiving &&
                             communicator.board().presence(peer) == Presence::left && cursor.link &&
                             !cursor.link->in_transit();
  if (!(makes_no_room || communicator.monitor().has_quit(peer, near)) ||
      (!near && !job.wait->hopeless.outlasted(true)))
    return false;
  // Its last message may have come since the last poll.
  if (advance(job)) return true;
  if (cursor.awaited == peer) throw communicator.monitor().desertion(job.task.call, peer);
  return false;
}

// Asks why a job has not moved for a while, and throws if it never will. True if it moved after all.
bool review(Job& job, std::span<const Job> jobs, const Shift* shift) {
  const auto waits = [](const host::Task::Cursor& cursor) { return cursor.awaited != host::Task::kNobody; };
  const auto* first = std::ranges::find_if(job.task.cursors, waits);
  if (first == job.task.cursors.end()) return false;
  if (!job.wait) job.wait.emplace();
  Communicator& communicator = *job.communicator;
  const Call& call = job.task.call;
  if (is_collective(call.kind)) communicator.board().seat(communicator.rank()).host_history.restore(call);
  for (int peer = 0; peer < communicator.ranks(); ++peer) {
    if (const std::optional<Error> error = past_disagreement(communicator.board(), communicator.rank(), peer))
      throw Error(*error);
  }
  for (const host::Task::Cursor& cursor : job.task.cursors) {
    if (waits(cursor) && look_for_desertion(job, cursor)) return true;
  }
  if (!waits(*first)) return false;
  if (job.wait->patience.waited() > Seconds(1)) communicator.flush_trace();
  look_for_deadlock(job, *first, jobs, shift);
  communicator.roll().wait(communicator.settings(), job.wait->patience, call, first->awaited, false);
  return false;
}

void sleep(std::span<Job> jobs, const Shift* shift, host::Backoff& backoff, Clock::duration waited) {
  Communicator* first = jobs.front().communicator;
  if (shift) waited = std::min(waited, shift->end - Clock::now());
  if (!first->router().switchboard() &&
      std::ranges::all_of(jobs, [&](const Job& job) { return job.communicator == first; })) {
    return backoff.sleep_at_doorbell(waited);
  }
  // No doorbell can end this sleep, so it adds at most a quarter to the wait.
  Waits waits;
  waits.within(waited / 4);
  for (const Job& job : jobs) job.communicator->executor().add_waits(job.task, waits);
  if (shift && shift->bell) waits.add(*shift->bell, POLLIN);
  waits.sleep();
}

bool is_over(const Shift& shift, std::span<Job> jobs) {
  if (!shift.news) return Clock::now() >= shift.end;
  return shift.news->load() || std::ranges::any_of(jobs, [](const Job& job) { return job.task.done(); });
}

void drive(std::span<Job> jobs, const Shift* shift, Job*& current) {
  Communicator& first = *jobs.front().communicator;
  host::Backoff backoff(first.board().doorbells()[first.rank()], first.pace());
  while (true) {
    bool moved = false;
    bool done = true;
    for (Job& job : jobs) {
      if (job.task.done()) continue;
      current = &job;
      job.communicator->monitor().check();
      if (advance(job) || (backoff.drowsy() && !moved && review(job, jobs, shift))) {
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

[[noreturn]] void cut_short(std::span<Job> jobs, const Job& culprit, const Error& error) {
  const Error failure = culprit.communicator->fail(error);
  for (const Job& job : jobs) {
    if (!job.task.done()) job.communicator->fail(bystander(failure));
  }
  throw Error(failure);
}

}  // namespace

void work_on(std::span<Job> jobs, const Shift* shift) {
  if (jobs.empty()) return;
  Job* current = jobs.data();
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
