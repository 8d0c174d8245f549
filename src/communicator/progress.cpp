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
  // A message left over from an earlier call is set against that call.
  const std::optional<Call> then =
      is_collective(call.kind) ? board.seat(rank).past(mismatch.theirs.number) : std::nullopt;
  return cause.value_or(disagreement(board, rank, then && *then != mismatch.theirs ? *then : call,
                                     mismatch.peer, mismatch.theirs));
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
    // Other links say so themselves, after the last of their data.
    if (job.communicator->router().by_shared_memory(peer) && monitor.has_left(peer)) {
      // Its last message may have come since the last poll, or it may have left over a failure.
      if (advance(job)) return true;
      job.communicator->monitor().check();
      if (cursor.awaited == peer) throw monitor.departure(call, peer);
    }
    patience.check(job.communicator->settings(), [&] { return monitor.waiting_for(call, peer); });
  }
  return false;
}

void sleep(std::span<Job> jobs, host::Backoff& backoff, std::chrono::nanoseconds waited) {
  Communicator* first = jobs.front().communicator;
  if (!first->router().switchboard() &&
      std::ranges::all_of(jobs, [&](const Job& job) { return job.communicator == first; })) {
    return backoff.sleep_at_doorbell(waited);
  }
  // No doorbell can end this sleep, so it adds at most a quarter to the wait.
  Waits waits;
  waits.within(waited / 4);
  for (const Job& job : jobs) job.task.add_waits(waits);
  waits.sleep();
}

// The peer may have gone over another rank's failure, and that news is then on its way.
Error explain(const Job& job, const LinkLost& loss) {
  Monitor& monitor = job.communicator->monitor();
  for (int naps = 0; naps < 50 && !monitor.failure(); ++naps)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return monitor.lost_link(job.task.call, loss.peer, loss.why);
}

void drive(std::span<Job> jobs, Job*& current) {
  Communicator& first = *jobs.front().communicator;
  host::Backoff backoff(first.board().doorbells()[first.rank()], first.crowded());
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
      backoff.pause([&](auto waited) { sleep(jobs, backoff, waited); });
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
  } catch (const LinkLost& loss) {
    cut_short(jobs, *current, explain(*current, loss));
  } catch (const Error& error) {
    cut_short(jobs, *current, error);
  } catch (const std::exception& error) {
    cut_short(jobs, *current, Error(tuttiSystemError, error.what()));
  }
}

}  // namespace tutti
