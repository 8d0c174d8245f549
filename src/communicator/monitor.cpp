#include "src/communicator/monitor.hpp"

#include <set>

#include "src/board/diagnosis.hpp"
#include "src/bootstrap/last_words.hpp"
#include "src/bootstrap/process.hpp"
#include "tutti/background.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kWatchPeriod{100};

// When this returns the line is out, even if another rank's thread has printed it.
void print_failure_once(std::uint64_t family, const Settings& settings, bool holds_streams,
                        const Error& failure) noexcept {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  try {
    static auto* const printed = new std::set<std::uint64_t>;
    if (!printed->insert(family).second) return;
    say(settings,
        fmt::format("a communicator has failed, so its GPU calls {}: {}",
                    holds_streams ? "wait until it is aborted" : "give no results", failure.what()));
  } catch (const std::exception&) {
    print_to_stderr(failure.what());
  }
}

}  // namespace

Monitor::Monitor(const Board& board, int rank, const Settings& settings)
    : board_(board),
      rank_(rank),
      settings_(settings),
      roll_(board, rank),
      watcher_(in_background([this](const std::stop_token& stop) { keep_watch(stop); })) {
  std::unique_lock lock(mutex_);
  sleep_.wait(lock, [this] { return board_.presence(rank_) >= Presence::present; });
}

Monitor::~Monitor() { leave(); }

void Monitor::keep_watch(const std::stop_token& stop) {
  Seat& seat = board_.seat(rank_);
  pthread_mutex_lock(&seat.lifeline);
  std::unique_lock lock(mutex_);
  board_.mark(rank_, Presence::present);
  sleep_.notify_all();
  while (!sleep_.wait_for(lock, stop, kWatchPeriod, [&] { return stop.stop_requested(); })) {
    try {
      look_for_deaths();
      gather_news();
      if (!failure_) compare_histories();
      if (engine_ && !failure_) watch_gpu();
      roll_.answer();
    } catch (const Error& error) {
      board_.post(error);
      record(error);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next round finds the same news
    }
  }
  pthread_mutex_unlock(&seat.lifeline);
}

// This goes on after a failure, since those who shrink must know whom to leave out.
void Monitor::look_for_deaths() const {
  for (int peer = 0; peer < board_.ranks(); ++peer) {
    const auto is_seated = [&] {
      const Presence presence = board_.presence(peer);
      return presence == Presence::present || presence == Presence::revoked;
    };
    if (peer == rank_ || !is_seated() || !board_.is_local(peer)) continue;
    pthread_mutex_t* lifeline = &board_.seat(peer).lifeline;
    const int probe = pthread_mutex_trylock(lifeline);
    if (probe == EBUSY) continue;
    if (probe == 0 || probe == EOWNERDEAD) pthread_mutex_unlock(lifeline);
    if (is_seated()) report_death(board_, peer);
  }
}

// Ranks that only send never wait, and so would never compare their calls. Each looks at the next of its
// host.
void Monitor::compare_histories() const {
  if (!board_.admitted() || board_.presence(rank_) != Presence::present) return;
  int peer = rank_;
  do peer = (peer + 1) % board_.ranks();
  while (!board_.is_local(peer));
  if (const std::optional<Error> error = past_disagreement(board_, rank_, peer)) throw Error(*error);
}

void Monitor::watch_gpu() {
  if (const std::optional<Call> latest = engine_->latest()) board_.seat(rank_).on_gpu.post(*latest);
  const cuda::EngineStatus status = engine_->status();
  if (status.state != cuda::EngineStatus::State::waiting) return gpu_wait_.reset();
  if (!gpu_wait_ || gpu_wait_->wait != status.wait) gpu_wait_ = GpuWait{status.wait};
  for (int peer = 0; peer < board_.ranks() && is_collective(status.call.kind); ++peer) {
    if (const std::optional<Error> error = past_disagreement(board_, rank_, peer)) throw Error(*error);
    const Call theirs = board_.standing(peer).on_gpu;
    if (theirs.number == status.call.number && theirs.number != 0 &&
        common_part(status.call) != common_part(theirs))
      throw disagreement(board_, rank_, status.call, peer, theirs);
  }
  // A kernel that is merely not scheduled may yet find the peer's last message, so it must look again first.
  const bool quit = has_quit(status.peer, board_.is_local(status.peer));
  if (gpu_wait_->departed == status.peer) {
    if (status.heartbeats > gpu_wait_->heartbeats_at_departure + 1)
      throw desertion_held(status.call, status.peer, status.loss);
  } else if (is_to_blame_for_loss(status) ||
             (board_.presence(status.peer) == Presence::revoked ? gpu_wait_->revocation.outlasted(quit)
                                                                : quit)) {
    const cuda::EngineStatus again = engine_->status();
    if (again.wait == status.wait) gpu_wait_->departed = status.peer;
    gpu_wait_->heartbeats_at_departure = again.heartbeats;
  }
  roll_.wait(settings_, gpu_wait_->patience, status.call, status.peer, true);
}

bool Monitor::is_to_blame_for_loss(const cuda::EngineStatus& status) {
  if (status.loss.empty()) return false;
  std::optional<Inquest>& inquest = gpu_wait_->inquest;
  if (!inquest || inquest->peer() != status.peer) inquest.emplace(board_, status.peer);
  return inquest->is_over(settings_);
}

void Monitor::gather_news() {
  if (failure_) return;
  if (const cuda::EngineStatus status = engine_ ? engine_->status() : cuda::EngineStatus{};
      status.state == cuda::EngineStatus::State::mismatch) {
    board_.post(disagreement(board_, rank_, status.call, status.peer, status.theirs));
  }
  if (const std::optional<Error> posted = board_.failure()) record(*posted);
}

void Monitor::note_failure(const Error& error) {
  failure_ = error;
  failed_.store(true, std::memory_order_relaxed);
  board_.doorbells()[rank_].ring();
}

void Monitor::record(const Error& error) {
  if (failure_) return;
  note_failure(error);
  if (engine_) fail_gpu_calls();
}

// The user has ended the communicator's calls, and needs no line about that.
void Monitor::end_calls(const Error& error) {
  if (!failure_) note_failure(error);
  if (engine_) engine_->stop();
}

// A graph's replay makes no call that could return the error. NCCL's clients rely on a stream that does not
// go on after a failed call.
void Monitor::fail_gpu_calls() {
  if (!failure_) return;
  print_failure_once(family_, settings_, holds_streams_, *failure_);
  failure_ = failure_->printed();
  if (!holds_streams_) engine_->stop();
}

// A failure that the library's own thread finds has reached nobody yet.
void Monitor::note_report() {
  if (on_programs_thread()) *reported_ = true;
}

std::optional<Error> Monitor::failure() {
  const std::lock_guard lock(mutex_);
  gather_news();
  if (failure_) note_report();
  return failure_;
}

void Monitor::throw_failure() { throw failure().value(); }

Error Monitor::fail_all(const Error& error) {
  const std::lock_guard lock(mutex_);
  gather_news();
  if (!failure_) {
    // Peers learn of this rank's own troubles as someone else's.
    const bool own = error.code() != tuttiInvalidUsage && error.code() != tuttiRemoteError;
    if (!has_left()) board_.post(own ? own_trouble(board_, rank_, error) : error);
    record(error);
  }
  note_report();
  return *failure_;
}

void Monitor::abort() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  end_calls(last_words([&] {
    return Error(tuttiInvalidUsage, fmt::format("rank {} was aborted by tuttiCommAbort.", rank_));
  }));
}

void Monitor::revoke() {
  const std::lock_guard lock(mutex_);
  revoked_ = true;
  failure_.reset();
  end_calls(Error(tuttiInvalidUsage,
                  fmt::format("rank {} has revoked its communicator. Shrink, split or destroy it.", rank_)));
  *reported_ = true;
  board_.mark(rank_, Presence::revoked);
}

void Monitor::watch(cuda::Engine* engine, std::uint64_t family) {
  const std::lock_guard lock(mutex_);
  engine_ = engine;
  family_ = family;
  if (engine_) fail_gpu_calls();
}

void Monitor::release_streams() {
  const std::lock_guard lock(mutex_);
  holds_streams_ = false;
  gather_news();
  if (engine_ && failure_) engine_->stop();
}

void Monitor::hold_streams_again() {
  const std::lock_guard lock(mutex_);
  if (!failure_) holds_streams_ = settings_.follows_nccl;
}

Error Monitor::desertion(const Call& call, int peer, std::string_view loss) {
  const std::lock_guard lock(mutex_);
  return desertion_held(call, peer, loss);
}

// A peer that left over an earlier failure is not to blame.
Error Monitor::desertion_held(const Call& call, int peer, std::string_view loss) {
  gather_news();
  if (failure_) return *failure_;
  Error error = deserted(board_, rank_, call, peer, loss);
  if (board_.presence(peer) == Presence::left && !has_left()) {
    board_.post(error);
    board_.mark(peer, Presence::failed);
  }
  return error;
}

}  // namespace tutti
