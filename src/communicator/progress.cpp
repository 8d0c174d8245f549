#include "src/communicator/progress.hpp"

#include <algorithm>

#include "src/communicator/communicator.hpp"
#include "src/communicator/review.hpp"
#include "src/health/diagnosis.hpp"
#include "src/health/mismatch.hpp"
#include "src/host/backoff.hpp"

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

// Arms the doorbells of one thread's communicators, and sleeps until any of their links may be ready.
class Sleeper {
 public:
  explicit Sleeper(std::span<Communicator* const> communicators) : communicators_(communicators) {}
  Sleeper(const Sleeper&) = delete;
  ~Sleeper() { disarm(); }

  // False after a ring, as well as before arm().
  [[nodiscard]] bool is_armed() const {
    return has_armed_ &&
           std::ranges::all_of(communicators_, [](Communicator* each) { return each->doorbell().armed(); });
  }
  void arm() {
    has_armed_ = true;
    if (communicators_.size() == 1 && !communicators_[0]->links().connections())
      return communicators_[0]->doorbell().arm();
    if (!socket_) socket_.emplace();
    for (Communicator* each : communicators_) each->doorbell().arm(*socket_);
  }
  void disarm() {
    if (!std::exchange(has_armed_, false)) return;
    for (Communicator* each : communicators_) each->doorbell().disarm();
  }

  // Returns false if another thread has taken the executor, and with it the doorbell.
  bool sleep(const ProgressLimit* limit, Seconds waited, Seconds longest) {
    if (limit) longest = std::min(longest, limit->end - steady_now());
    if (longest <= Seconds(0)) return true;
    Waits waits;
    if (socket_) {
      // Nothing signals that a link has connected, so the sleep adds at most a quarter to the wait.
      waits.within(std::min(longest, waited / 4));
      waits.add(socket_->descriptor(), POLLIN);
      for (Communicator* each : communicators_) each->executor().add_waits(waits);
    }
    const bool lets_go = limit && limit->before_sleep;
    if (lets_go) limit->before_sleep();
    socket_ ? static_cast<void>(waits.sleep()) : communicators_[0]->doorbell().sleep(waited, longest);
    if (socket_) socket_->drain();
    return has_armed_ = !lets_go || limit->after_sleep();
  }

 private:
  std::span<Communicator* const> communicators_;
  std::optional<WakeSocket> socket_;
  bool has_armed_ = false;
};

bool is_over(const ProgressLimit& limit, Communicator& first) {
  return first.calls().has_ended() || (limit.rivals && limit.rivals->load(std::memory_order_relaxed) > 0) ||
         (limit.end != Time::max() && steady_now() >= limit.end);
}

bool drive(std::span<Communicator* const> communicators, const ProgressLimit* limit,
           const std::function<void()>& interrupt, Communicator*& current) {
  host::Backoff backoff(current->cpu_pressure());
  Sleeper sleeper(communicators);
  while (true) {
    bool moved = false;
    bool done = true;
    for (Communicator* each : communicators) {
      if (each->calls().empty()) continue;
      (current = each)->watchdog().check();
      moved |= each->advance();
      done &= each->calls().empty();
    }
    if (done || (limit && is_over(*limit, *communicators[0]))) return moved;
    if (moved) {
      backoff.reset();
      sleeper.disarm();
      continue;
    }
    if (backoff.pause()) continue;
    if (limit && !limit->sleeps) return false;

    Seconds longest_sleep = timeouts::kTick;
    for (Communicator* each : communicators)
      longest_sleep = std::min(longest_sleep, review_waits(*(current = each), /*blocks=*/limit == nullptr));
    if (interrupt) interrupt();
    if (!sleeper.is_armed()) {
      sleeper.arm();
    } else if (!sleeper.sleep(limit, backoff.waited(), longest_sleep)) {
      return false;
    }
  }
}

}  // namespace

Error fail_with_current_exception(Communicator& communicator) try {
  throw;
} catch (const host::Mismatch& mismatch) {
  return communicator.fail(explain(communicator, mismatch));
} catch (const std::exception& error) {
  return communicator.fail(as_error(error));
}

bool progress(std::span<Communicator* const> communicators, const ProgressLimit* limit,
              const std::function<void()>& interrupt) {
  if (communicators.empty()) return false;
  Communicator* current = communicators.front();
  try {
    return drive(communicators, limit, interrupt, current);
  } catch (const std::exception&) {
    const Error failure = fail_with_current_exception(*current);
    for (Communicator* each : communicators) {
      if (!each->calls().empty()) each->fail(group_aborted_error(failure));
    }
    throw Error(failure);
  }
}

}  // namespace tutti
