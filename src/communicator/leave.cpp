// How a rank leaves its communicator, at destroy or at exit: it sees that what it has sent has arrived.
#include "src/communicator/communicator.hpp"
#include "src/health/mismatch.hpp"

namespace tutti {
namespace {

[[noreturn]] void report_undelivered(const StatusTable& table, int rank, int peer, std::string_view why) {
  fail(tuttiRemoteError,
       "what rank {} sent last has not reached {}: {}. Every rank must finish its calls before it destroys "
       "its communicator, or exits.",
       rank, table.who(peer), why);
}

struct Undelivered {
  int peer = -1;
  bool in_transit = false;
};

// This also stops the links' sending, since a peer may have made one just now.
Undelivered first_undelivered(const StatusTable& table, int rank,
                              const std::vector<std::pair<int, Link*>>& links) {
  Undelivered first;
  for (const auto& [peer, link] : links) {
    link->stop_sending();
    try {
      if (!link->delivered() && first.peer < 0) first = {peer, link->in_transit()};
    } catch (const LinkLost& loss) {
      if (const std::optional<Error> failure = table.failure()) throw Error(*failure);
      report_undelivered(table, rank, peer, loss.what());
    }
  }
  return first;
}

}  // namespace

void Communicator::end() {
  const auto compare_totals = [&] {
    if (const std::optional<Error> error = counts().find_mismatch()) throw Error(*error);
  };
  settle();
  try {
    counts().publish_totals(executor().tag_matcher());
    compare_totals();
    stop_sending();
    await_delivery([&] { refuse_unreceived(); });
    say_goodbye();
    // No link comes up any more. A later message is refused, so that its sender reports it.
    for (const auto& [peer, link] : network_links()) link->stop_receiving();
    refuse_unreceived();
    compare_totals();
    // A neighbour's last calls may have come with its goodbye.
    if (const std::optional<Error> failure = table().failure();
        failure && failure->code() == tuttiInvalidUsage)
      throw Error(*failure);
  } catch (const std::exception& error) {
    const Error failure = as_error(error);
    // Others may be waiting for this rank, or have yet to compare their calls.
    if (failure.code() == tuttiInvalidUsage && !watchdog().aborted()) table().fail(failure);
    throw fail(failure);
  }
}

std::vector<std::pair<int, Link*>> Communicator::network_links() {
  ConnectionManager* connections = links().connections();
  return connections ? connections->host_links() : std::vector<std::pair<int, Link*>>();
}

void Communicator::refuse_unreceived() {
  std::optional<Unreceived> message = executor().tag_matcher().unreceived();
  if (!message && engine_) message = engine_->unreceived();
  for (const auto& [peer, link] : network_links()) {
    try {
      if (const Call* call = message ? nullptr : link->peek({}).call) message = {peer, *call};
    } catch (const LinkLost&) {  // NOLINT(bugprone-empty-catch): a peer that has left has sent nothing more
    }
  }
  if (message) throw never_received(table(), rank_, *message);
}

void Communicator::await_gpu_delivery() {
  for (WaitTimer timer;
       !engine_->deliver(std::chrono::duration_cast<std::chrono::milliseconds>(timeouts::kTick / 2));) {
    watchdog().check();
    timer.check(settings_, [&] {
      return fmt::format(
          "rank {} is leaving, and is waiting for other hosts to receive what its GPU has sent", rank_);
    });
  }
}

void Communicator::stop_sending() {
  if (trace_) trace_->flush();
  watchdog().leave();
  for (const auto& [peer, link] : network_links()) link->stop_sending();
}

// The wait makes no CUDA call, since it also runs at exit, when CUDA may have shut down.
void Communicator::await_delivery(const std::function<void()>& meanwhile) {
  WaitTimer timer;
  Debounce peer_has_left;
  poll_until([&](Seconds) {
    if (meanwhile) meanwhile();
    const Undelivered first = first_undelivered(table(), rank_, network_links());
    const int late = first.peer;
    if (late < 0) return true;
    if (watchdog().aborted() || watchdog().revoked()) watchdog().check();
    if (const std::optional<Error> failure = table().failure()) throw Error(*failure);
    // After an outage, TCP may pause for as long again before it repeats an acknowledgement that was lost.
    if (peer_has_left.outlasted(table().state(late) > RankState::present,
                                first.in_transit ? 2 * settings_.network.timeout + timeouts::kNetMargin
                                                 : timeouts::kLastAcknowledgement))
      report_undelivered(table(), rank_, late, "it has left, or revoked its communicator");
    timer.check(settings_, [&] {
      return fmt::format("rank {} is leaving, and is waiting for {} to receive what it has sent", rank_,
                         table().who(late));
    });
    return false;
  });
}

void Communicator::say_goodbye() {
  watchdog().say_goodbye(watchdog().reported() ? std::optional(timeouts::kAbortNotice) : std::nullopt);
  if (ConnectionManager* connections = links().connections()) connections->close();
}

// A call that has failed only because this rank is leaving does not count.
bool Communicator::is_known_to_have_failed() {
  return watchdog().reported() && (table().failed() || watchdog().revoked());
}

void Communicator::leave(bool waits) {
  finalize();
  waits = waits && !is_known_to_have_failed();
  if (waits && engine_) await_gpu_delivery();
  stop_sending();
  if (waits) await_delivery({});
}

// An exit has no result code.
void Communicator::report_at_exit(const std::function<void()>& wait) {
  try {
    if (!is_known_to_have_failed()) wait();
  } catch (const Error& error) {
    log(settings_,
        fmt::format("rank {} exits, but not all that it sent has arrived: {}", rank_, error.what()));
  }
}

// CUDA's exit handlers may wait for running kernels. If none runs, the program's handlers can still make
// calls.
void Communicator::end_kernels_at_exit() {
  if (!engine_) return;
  bool idle = false;
  // Without graph mixing, idle() cannot see a graph's replay.
  poll_until([&](Seconds waited) {
    return !settings_.graph_mixing || (idle = engine_->idle()) || waited > timeouts::kAbortCuda;
  });
  if (idle) return;
  report_at_exit([&] { await_gpu_delivery(); });
  engine_->stop();
  stop_sending();
}

void Communicator::start_exit() {
  if (engine_ && table().state(rank_) < RankState::left) report_at_exit([&] { await_gpu_delivery(); });
  stop_sending();
}

void Communicator::finish_exit() {
  report_at_exit([&] { await_delivery({}); });
  say_goodbye();
}

}  // namespace tutti
