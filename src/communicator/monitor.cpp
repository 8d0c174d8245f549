#include "src/communicator/monitor.hpp"

#include "src/communicator/diagnosis.hpp"
#include "tutti/background.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kWatchPeriod{100};

}  // namespace

Monitor::Monitor(const Board& board, int rank, const Settings& settings)
    : board_(board),
      rank_(rank),
      settings_(settings),
      watcher_(in_background([this](const std::stop_token& stop) { keep_watch(stop); })) {
  std::unique_lock lock(mutex_);
  sleep_.wait(lock, [this] { return board_.seat(rank_).presence.load() == Presence::present; });
}

Monitor::~Monitor() { leave(); }

void Monitor::leave() const {
  board_.seat(rank_).presence.store(Presence::left);
  board_.ring_all();
}

void Monitor::keep_watch(const std::stop_token& stop) {
  Seat& seat = board_.seat(rank_);
  pthread_mutex_lock(&seat.lifeline);
  std::unique_lock lock(mutex_);
  seat.presence.store(Presence::present);
  sleep_.notify_all();
  while (!sleep_.wait_for(lock, stop, kWatchPeriod, [&] { return stop.stop_requested(); })) {
    try {
      gather_news();
      if (failure_) continue;
      look_for_deaths();
      if (engine_) review_gpu_wait(engine_->report());
    } catch (const Error& error) {
      board_.post(error);
      record(error);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next round finds the same news
    }
  }
  pthread_mutex_unlock(&seat.lifeline);
}

void Monitor::look_for_deaths() const {
  for (int peer = 0; peer < board_.ranks(); ++peer) {
    Seat& seat = board_.seat(peer);
    if (peer == rank_ || seat.presence.load() != Presence::present || !board_.is_local(peer)) continue;
    const int probe = pthread_mutex_trylock(&seat.lifeline);
    if (probe == EBUSY) continue;
    if (probe == 0 || probe == EOWNERDEAD) pthread_mutex_unlock(&seat.lifeline);
    if (!has_left(peer)) throw death(board_, peer);
  }
}

void Monitor::review_gpu_wait(const cuda::Report& report) {
  if (report.state != cuda::Report::State::waiting) return gpu_wait_.reset();
  if (!gpu_wait_ || gpu_wait_->wait != report.wait) gpu_wait_ = GpuWait{report.wait};
  if (is_collective(report.call.kind)) {
    board_.seat(rank_).gpu_wait.post(report.call);
    for (int peer = 0; peer < board_.ranks(); ++peer) {
      const std::optional<Call> theirs = board_.seat(peer).gpu_wait.read(report.call.number);
      if (theirs && !matches(report.call, *theirs))
        throw disagreement(board_, rank_, report.call, peer, *theirs);
    }
  }
  // A kernel that is merely not scheduled may yet find the peer's last message, so it must look again first.
  if (gpu_wait_->departed == report.peer) {
    if (report.beats > gpu_wait_->beats_at_departure + 1) {
      throw report.loss.empty() ? departure(report.call, report.peer)
                                : lost_link(report.call, report.peer, report.loss);
    }
  } else if (has_left(report.peer) || !report.loss.empty()) {
    const cuda::Report again = engine_->report();
    if (again.wait == report.wait) gpu_wait_->departed = report.peer;
    gpu_wait_->beats_at_departure = again.beats;
  }
  gpu_wait_->patience.check(settings_, [&] { return waiting_for(report.call, report.peer); });
}

void Monitor::gather_news() {
  if (failure_) return;
  if (const cuda::Report report = engine_ ? engine_->report() : cuda::Report{};
      report.state == cuda::Report::State::disagreed) {
    board_.post(disagreement(board_, rank_, report.call, report.peer, report.theirs));
  }
  if (const std::optional<Error> posted = board_.failure()) record(*posted);
}

void Monitor::record(const Error& error) {
  if (failure_) return;
  failure_ = error;
  failed_.store(true, std::memory_order_relaxed);
  if (engine_) engine_->stop();
  board_.doorbells()[rank_].ring();
}

std::optional<Error> Monitor::failure() {
  const std::lock_guard lock(mutex_);
  gather_news();
  if (failure_) reported_.store(true, std::memory_order_relaxed);
  return failure_;
}

void Monitor::throw_failure() { throw failure().value(); }

Error Monitor::fail_all(const Error& error) {
  const std::lock_guard lock(mutex_);
  gather_news();
  if (!failure_) {
    // Peers learn of this rank's own troubles as someone else's.
    const bool own = error.code() != tuttiInvalidUsage && error.code() != tuttiRemoteError;
    board_.post(own ? Error(tuttiRemoteError, fmt::format("{} failed: {}", board_.who(rank_), error.what()))
                    : error);
    record(error);
  }
  reported_.store(true, std::memory_order_relaxed);
  return *failure_;
}

void Monitor::abort() {
  const std::lock_guard lock(mutex_);
  record(Error(tuttiInvalidUsage, fmt::format("rank {} was aborted by tuttiCommAbort.", rank_)));
}

void Monitor::watch(cuda::Engine* engine) {
  const std::lock_guard lock(mutex_);
  engine_ = engine;
  if (engine_ && failure_) engine_->stop();
}

void Monitor::compare_histories(std::uint32_t number) const {
  for (int peer = 0; peer < board_.ranks(); ++peer) {
    if (const std::optional<Error> error = past_disagreement(board_, rank_, peer, number))
      throw Error(*error);
  }
}

Error Monitor::departure(const Call& call, int peer) const {
  return {tuttiRemoteError, waiting_for(call, peer) +
                                ", which has left. Every rank must finish its calls before it destroys or "
                                "aborts its communicator, or exits."};
}

Error Monitor::lost_link(const Call& call, int peer, std::string_view why) const {
  return {tuttiRemoteError,
          fmt::format("{}, which has left, died or cannot be reached: {}.", waiting_for(call, peer), why)};
}

std::string Monitor::waiting_for(const Call& call, int peer) const {
  return fmt::format("{}: rank {} is waiting for {}", title_of(call), rank_, board_.who(peer));
}

}  // namespace tutti
