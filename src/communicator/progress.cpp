#include "src/communicator/progress.hpp"

#include <algorithm>

#include "src/communicator/diagnosis.hpp"
#include "src/host/backoff.hpp"

namespace tutti {
namespace {

// The first difference in the ranks' histories is the cause; a stray message may be only its effect.
Error explain(const Job& job, const host::Mismatch& mismatch) {
  const Board& board = job.communicator->board();
  const int rank = job.communicator->rank();
  const Call& call = job.task.call;
  std::optional<Error> cause;
  if (is_collective(call.kind)) cause = past_disagreement(board, rank, mismatch.peer, call.number);
  return cause.value_or(disagreement(board, rank, call, mismatch.peer, mismatch.theirs));
}

bool advance(Job& job) { return job.communicator->executor().advance(job.task); }

// Asks why a job has not moved for a while, and throws if it never will. True if it moved after all.
bool review(Job& job, Patience& patience) {
  const Monitor& monitor = job.communicator->monitor();
  const Call& call = job.task.call;
  if (is_collective(call.kind)) monitor.compare_histories(call.number);
  for (const host::Task::Cursor& cursor : job.task.cursors) {
    const int peer = cursor.awaited;
    if (peer == host::Task::kNobody) continue;
    if (monitor.has_left(peer)) {
      // Its last message may have come since the last poll, or it may have left over a failure.
      if (advance(job)) return true;
      job.communicator->monitor().check();
      if (cursor.awaited == peer) throw monitor.departure(call, peer);
    }
    patience.check(job.communicator->settings(), [&] { return monitor.waiting_for(call, peer); });
  }
  return false;
}

void drive(std::span<Job> jobs, Job*& current) {
  Communicator& first = *jobs.front().communicator;
  const bool one_doorbell =
      std::ranges::all_of(jobs, [&](const Job& job) { return job.communicator == &first; });
  host::Backoff backoff(first.board().doorbells()[first.rank()], first.crowded(),
                        one_doorbell ? host::Backoff::kLongNap : host::Backoff::kShortNap);
  std::optional<Patience> patience;
  while (true) {
    bool moved = false;
    bool done = true;
    for (Job& job : jobs) {
      if (job.task.done()) continue;
      current = &job;
      job.communicator->monitor().check();
      if (advance(job)) {
        moved = true;
      } else if (backoff.drowsy() && !moved) [[unlikely]] {
        if (!patience) patience.emplace();
        moved = review(job, *patience);
      }
      done &= job.task.done();
    }
    if (done) return;
    if (moved) {
      backoff.reset();
      patience.reset();
    } else {
      backoff.pause();
    }
  }
}

[[noreturn]] void cut_short(std::span<Job> jobs, const Job& culprit, const Error& error) {
  const Error failure = culprit.communicator->monitor().fail_all(error);
  const Error bystander(tuttiRemoteError,
                        fmt::format("another call in the same group failed: {}", failure.what()));
  for (const Job& job : jobs) {
    if (!job.task.done()) job.communicator->monitor().fail_all(bystander);
  }
  throw Error(failure);
}

}  // namespace

void finish(std::span<Job> jobs) {
  if (jobs.empty()) return;
  Job* current = jobs.data();
  try {
    drive(jobs, current);
  } catch (const host::Mismatch& mismatch) {
    cut_short(jobs, *current, explain(*current, mismatch));
  } catch (const Error& error) {
    cut_short(jobs, *current, error);
  } catch (const std::bad_alloc&) {
    cut_short(jobs, *current, Error(tuttiSystemError, "out of memory"));
  }
}

}  // namespace tutti
