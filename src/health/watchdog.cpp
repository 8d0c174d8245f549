#include "src/health/watchdog.hpp"

#include <set>

#include "include/tutti/detail/os/out_of_memory.hpp"
#include "src/health/diagnosis.hpp"
#include "transport/socket/process.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kWatchPeriod{100};

// When this returns the line is out, even if another rank's thread has printed it.
void print_failure_once(std::uint64_t comm_hash, const Settings& settings, bool holds_streams,
                        const Error& failure) noexcept {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  try {
    static auto* const printed = new std::set<std::uint64_t>;
    if (!printed->insert(comm_hash).second) return;
    log(settings,
        fmt::format("a communicator has failed, so its GPU calls {}: {}",
                    holds_streams ? "wait until it is aborted" : "give no results", failure.what()));
  } catch (const std::exception&) {
    print_to_stderr(failure.what());
  }
}

}  // namespace

Watchdog::Watchdog(const StatusTable& table, int rank, const Settings& settings)
    : table_(table),
      rank_(rank),
      settings_(settings),
      roll_(table, rank),
      watcher_(start_thread([this](const std::stop_token& stop) { keep_watch(stop); })) {
  std::unique_lock lock(mutex_);
  sleep_.wait(lock, [this] { return table_.state(rank_) >= RankState::present; });
}

Watchdog::~Watchdog() { leave(); }

void Watchdog::keep_watch(const std::stop_token& stop) {
  RankSlot& slot = table_.slot(rank_);
  pthread_mutex_lock(&slot.liveness_mutex);
  std::unique_lock lock(mutex_);
  table_.mark(rank_, RankState::present);
  sleep_.notify_all();
  while (!sleep_.wait_for(lock, stop, kWatchPeriod, [&] { return stop.stop_requested(); })) {
    try {
      look_for_deaths();
      gather_news();
      if (!failure_) compare_histories();
      if (engine_ && !failure_) watch_gpu();
      roll_.answer();
    } catch (const Error& error) {
      table_.post(error);
      record(error);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next round finds the same news
    }
  }
  pthread_mutex_unlock(&slot.liveness_mutex);
}

// This goes on after a failure, since those who shrink must know whom to leave out.
void Watchdog::look_for_deaths() const {
  for (int peer = 0; peer < table_.ranks(); ++peer) {
    const auto is_seated = [&] {
      const RankState state = table_.state(peer);
      return state == RankState::present || state == RankState::revoked;
    };
    if (peer == rank_ || !is_seated() || !table_.is_local(peer)) continue;
    pthread_mutex_t* liveness_mutex = &table_.slot(peer).liveness_mutex;
    const int probe = pthread_mutex_trylock(liveness_mutex);
    if (probe == EBUSY) continue;
    if (probe == 0 || probe == EOWNERDEAD) pthread_mutex_unlock(liveness_mutex);
    if (is_seated()) report_death(table_, peer);
  }
}

// Ranks that only send never wait, and so would never compare their calls. Each looks at the next of its
// host.
void Watchdog::compare_histories() const {
  if (!table_.admitted() || table_.state(rank_) != RankState::present) return;
  int peer = rank_;
  do peer = (peer + 1) % table_.ranks();
  while (!table_.is_local(peer));
  if (const std::optional<Error> error = past_disagreement(table_, rank_, peer)) throw Error(*error);
}

void Watchdog::watch_gpu() {
  if (const std::optional<Call> latest = engine_->latest()) table_.slot(rank_).on_gpu.post(*latest);
  const cuda::EngineStatus status = engine_->status();
  if (status.state != cuda::EngineStatus::State::waiting) return gpu_wait_.reset();
  if (!gpu_wait_ || gpu_wait_->wait != status.wait) gpu_wait_ = GpuWait{status.wait};
  for (int peer = 0; peer < table_.ranks() && is_collective(status.call.kind); ++peer) {
    if (const std::optional<Error> error = past_disagreement(table_, rank_, peer)) throw Error(*error);
    const Call theirs = table_.status(peer).on_gpu;
    if (theirs.number == status.call.number && theirs.number != 0 &&
        common_part(status.call) != common_part(theirs))
      throw disagreement(table_, rank_, status.call, peer, theirs);
  }
  // A kernel that is merely not scheduled may yet find the peer's last message, so it must look again first.
  const bool quit = has_quit(status.peer, table_.is_local(status.peer));
  if (gpu_wait_->departed == status.peer) {
    if (status.heartbeats > gpu_wait_->heartbeats_at_departure + 1)
      throw desertion_held(status.call, status.peer, status.loss);
  } else if (is_to_blame_for_loss(status) ||
             (table_.state(status.peer) == RankState::revoked ? gpu_wait_->revocation.outlasted(quit)
                                                              : quit)) {
    const cuda::EngineStatus again = engine_->status();
    if (again.wait == status.wait) gpu_wait_->departed = status.peer;
    gpu_wait_->heartbeats_at_departure = again.heartbeats;
  }
  roll_.wait(settings_, gpu_wait_->timer, status.call, status.peer, true);
}

bool Watchdog::is_to_blame_for_loss(const cuda::EngineStatus& status) {
  if (status.loss.empty()) return false;
  std::optional<FailureSuspicion>& inquest = gpu_wait_->inquest;
  if (!inquest || inquest->peer() != status.peer) inquest.emplace(table_, status.peer);
  return inquest->is_over(settings_);
}

void Watchdog::gather_news() {
  if (failure_) return;
  if (const cuda::EngineStatus status = engine_ ? engine_->status() : cuda::EngineStatus{};
      status.state == cuda::EngineStatus::State::mismatch) {
    table_.post(disagreement(table_, rank_, status.call, status.peer, status.theirs));
  }
  if (const std::optional<Error> posted = table_.failure()) record(*posted);
}

void Watchdog::note_failure(const Error& error) {
  failure_ = error;
  failed_.store(true, std::memory_order_relaxed);
  table_.doorbells()[rank_].ring();
}

void Watchdog::record(const Error& error) {
  if (failure_) return;
  note_failure(error);
  if (engine_) fail_gpu_calls();
}

// The user has ended the communicator's calls, and needs no line about that.
void Watchdog::end_calls(const Error& error) {
  if (!failure_) note_failure(error);
  if (engine_) engine_->stop();
}

// A graph's replay makes no call that could return the error. NCCL's clients rely on a stream that does not
// go on after a failed call.
void Watchdog::fail_gpu_calls() {
  if (!failure_) return;
  print_failure_once(comm_hash_, settings_, holds_streams_, *failure_);
  failure_ = failure_->printed();
  if (!holds_streams_) engine_->stop();
}

// A failure that the library's own thread finds has reached nobody yet.
void Watchdog::note_report() {
  if (on_programs_thread()) *reported_ = true;
}

std::optional<Error> Watchdog::failure() {
  const std::lock_guard lock(mutex_);
  gather_news();
  if (failure_) note_report();
  return failure_;
}

void Watchdog::throw_failure() { throw failure().value(); }

Error Watchdog::fail_all(const Error& error) {
  const std::lock_guard lock(mutex_);
  gather_news();
  if (!failure_) {
    // Peers learn of this rank's own troubles as someone else's.
    const bool own = error.code() != tuttiInvalidUsage && error.code() != tuttiRemoteError;
    if (!has_left()) table_.post(own ? local_failure_error(table_, rank_, error) : error);
    record(error);
  }
  note_report();
  return *failure_;
}

void Watchdog::abort() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  end_calls(error_or_oom([&] {
    return Error(tuttiInvalidUsage, fmt::format("rank {} was aborted by tuttiCommAbort.", rank_));
  }));
}

void Watchdog::revoke() {
  const std::lock_guard lock(mutex_);
  revoked_ = true;
  failure_.reset();
  end_calls(Error(tuttiInvalidUsage,
                  fmt::format("rank {} has revoked its communicator. Shrink, split or destroy it.", rank_)));
  *reported_ = true;
  table_.mark(rank_, RankState::revoked);
}

void Watchdog::watch(cuda::Engine* engine, std::uint64_t comm_hash) {
  const std::lock_guard lock(mutex_);
  engine_ = engine;
  comm_hash_ = comm_hash;
  if (engine_) fail_gpu_calls();
}

void Watchdog::release_streams() {
  const std::lock_guard lock(mutex_);
  holds_streams_ = false;
  gather_news();
  if (engine_ && failure_) engine_->stop();
}

void Watchdog::hold_streams_again() {
  const std::lock_guard lock(mutex_);
  if (!failure_) holds_streams_ = settings_.follows_nccl;
}

Error Watchdog::desertion(const Call& call, int peer, std::string_view loss) {
  const std::lock_guard lock(mutex_);
  return desertion_held(call, peer, loss);
}

// A peer that left over an earlier failure is not to blame.
Error Watchdog::desertion_held(const Call& call, int peer, std::string_view loss) {
  gather_news();
  if (failure_) return *failure_;
  Error error = peer_left_error(table_, rank_, call, peer, loss);
  if (table_.state(peer) == RankState::left && !has_left()) {
    table_.post(error);
    table_.mark(peer, RankState::failed);
  }
  return error;
}

}  // namespace tutti
