#include "src/health/watchdog.hpp"

#include <set>

#include "src/health/diagnosis.hpp"
#include "src/health/mismatch.hpp"
#include "transport/socket/process.hpp"
#include "tutti/detail/os/out_of_memory.hpp"

namespace tutti {
namespace {

// The kernel marks only 2,048 of a dying thread's robust mutexes.
constexpr int kMostRanksInProcess = 2'000;
thread_local constinit int liveness_mutexes_held = 0;

// When this returns the line is out, even if another rank's thread has printed it.
void print_failure_once(std::uint64_t comm_hash, const Settings& settings, bool holds_streams,
                        const Error& failure) noexcept try {
  struct Printed {
    std::set<std::uint64_t> communicators;
  };
  const PerProcess<Printed> printed;
  if (!printed->communicators.insert(comm_hash).second) return;
  log(settings, fmt::format("a communicator has failed, so its GPU calls {}: {}",
                            holds_streams ? "wait until it is aborted" : "give no results", failure.what()));
} catch (const std::exception&) {
  print_to_stderr(failure.what());
}

}  // namespace

Watchdog::Watchdog(const StatusTable& table, int rank, const Settings& settings, EventLoop& loop,
                   const std::shared_ptr<SharedPort>& port, const Secret& secret)
    : table_(table), rank_(rank), settings_(settings), loop_(loop), status_(table, rank, [&loop] {
        loop.wake();
      }) {
  const EventLoop::OnError on_error = [this](const Error& error) { fail(error); };
  EventLoop::Lock held = loop.lock();
  try {
    if (port)
      gossip_.emplace(status_, channels_.emplace(port, secret, table, rank, on_error),
                      settings.network.timeout);
    task_.emplace(
        loop, [this](Waits&, Time now) { step(now); }, on_error);
  } catch (const std::exception&) {
    channels_.reset();
    throw;
  }
  gossips_ = port != nullptr;
  held.unlock();
  loop.sync();
}

Watchdog::~Watchdog() {
  watch({});
  leave();
  say_goodbye(timeouts::kAbortNotice);
  EventLoop::Lock held = loop_.lock();
  ending_ = true;
  held.unlock();
  loop_.sync();
  task_.reset();
  // If that was the last task, the loop has closed its descriptor when this returns.
  loop_.sync();
}

void Watchdog::watch(Watched watched) {
  const std::lock_guard lock(mutex_);
  watched_ = std::move(watched);
  fail_gpu_calls();
}

void Watchdog::step(Time now) {
  if (ending_) {
    if (!std::exchange(holds_liveness_mutex_, false)) return;
    pthread_mutex_unlock(&table_.slot(rank_).liveness_mutex);
    --liveness_mutexes_held;
    return;
  }
  if (table_.state(rank_) == RankState::arriving) hold_liveness_mutex();
  std::optional<int> suspect;
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(tick_, EventLoop::tick_of(now)) != EventLoop::tick_of(now)) tick();
    judge_.answer_query(steady_now(), watched_.all_delivered);
    suspect = judge_.take_suspect();
  }
  if (!gossip_) return;
  if (suspect) gossip_->watch(*suspect);
  gossip_->step(now);
}

void Watchdog::hold_liveness_mutex() {
  if (liveness_mutexes_held == kMostRanksInProcess) {
    tutti::fail(tuttiSystemError, "this process has {} communicators, which is the limit. Destroy some.",
                kMostRanksInProcess);
  }
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_t* mutex = &table_.slot(rank_).liveness_mutex;
  errno = pthread_mutex_init(mutex, &robust);
  checked(-errno, "make a robust mutex");
  holds_liveness_mutex_ = pthread_mutex_trylock(mutex) == 0;
  ++liveness_mutexes_held;
  table_.mark(rank_, RankState::present);
}

// The search for deaths goes on after a failure, since those who shrink must know whom to leave out.
void Watchdog::tick() try {
  for (int peer = 0; peer < table_.ranks(); ++peer) {
    if (peer != rank_ && table_.has_died_here(peer)) report_death(table_, peer);
  }
  look_for_failure();
  if (watched_.engine && !failure_) watch_gpu();
  if (!failure_) compare_with_next_rank();
} catch (const Error& error) {
  fail_locked(error);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next tick finds the same
}

// Ranks that only send never wait, and so would never compare their calls.
void Watchdog::compare_with_next_rank() {
  if (!table_.admitted() || table_.state(rank_) != RankState::present) return;
  int peer = rank_;
  do peer = (peer + 1) % table_.ranks();
  while (!table_.is_local(peer));
  const std::uint64_t both = table_.slot(rank_).fingerprint() + 3 * table_.slot(peer).fingerprint();
  if (peer == rank_ || both == compared_) return;
  if (const std::optional<Error> error = find_mismatch(table_, rank_, peer, table_.calls(peer)))
    throw Error(*error);
  compared_ = both;
}

// A wait that looks hopeless is judged again at once, since the judge counts the kernel's tries from then.
void Watchdog::watch_gpu() {
  for (int look = 0; look < 2; ++look) {
    const cuda::EngineStatus status = watched_.engine->status();
    const bool waits = status.state == cuda::EngineStatus::State::waiting;
    const std::optional<Call> running =
        waits && is_collective(status.call.kind) ? status.call : watched_.engine->latest();
    if (running) table_.slot(rank_).kernel.post(*running);
    if (!waits) return gpu_wait_.reset();
    const Time now = steady_now();
    if (std::exchange(gpu_wait_number_, status.wait) != status.wait || !gpu_wait_) gpu_wait_.emplace(now);
    const bool remote = !table_.is_local(status.peer);
    const Wait wait{.call = status.call,
                    .peer = status.peer,
                    .tries = status.heartbeats,
                    .on_gpu = true,
                    .over_network = remote,
                    .link_reports_exit = remote,
                    .loss = status.loss};
    if (judge_.judge(wait, *gpu_wait_, now) > Seconds(0)) return;
  }
}

Seconds Watchdog::judge(const Wait& wait, WaitState& state, Time now) {
  // This may take another communicator's locks, so it runs before this one's is taken.
  if (settings_.interrupt) settings_.interrupt();
  const std::lock_guard lock(mutex_);
  return judge_.judge(wait, state, now);
}

bool Watchdog::is_reachable() const {
  const EventLoop::Lock held = loop_.lock();
  return channels_ && channels_->has_accepted();
}

void Watchdog::flush() const {
  if (gossips_) loop_.sync();
}

void Watchdog::look_for_failure() {
  if (failure_) return;
  if (const cuda::EngineStatus status = watched_.engine ? watched_.engine->status() : cuda::EngineStatus{};
      status.state == cuda::EngineStatus::State::mismatch) {
    table_.fail(mismatch_error(table_, rank_, status.call, status.peer, status.theirs));
    loop_.wake();
  }
  if (const std::optional<Error> failure = table_.failure()) {
    set_failure(*failure);
    fail_gpu_calls();
  }
}

void Watchdog::set_failure(const Error& error) {
  failure_ = error;
  failed_.store(true, std::memory_order_relaxed);
  table_.doorbells()[rank_].ring();
}

void Watchdog::fail_locked(const Error& error) {
  look_for_failure();
  if (failure_) return;
  // The other ranks get an error of this rank's system as a remote one.
  const bool is_local = error.code() != tuttiInvalidUsage && error.code() != tuttiRemoteError;
  if (table_.state(rank_) < RankState::left)
    table_.fail(is_local ? local_failure_error(table_, rank_, error) : error);
  set_failure(error);
  fail_gpu_calls();
  loop_.wake();
}

Error Watchdog::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  fail_locked(error);
  // A failure that one of the library's own threads finds has reached no user yet.
  if (on_programs_thread()) *reported_ = true;
  return failure_.value_or(error);
}

std::optional<Error> Watchdog::failure() {
  const std::lock_guard lock(mutex_);
  look_for_failure();
  if (failure_ && on_programs_thread()) *reported_ = true;
  return failure_;
}

void Watchdog::throw_failure() { throw failure().value_or(out_of_memory); }

// A graph's replay makes no call that could return the error, so it is printed. NCCL's clients rely on a
// stream that does not go on after a failed call.
void Watchdog::fail_gpu_calls() {
  if (!failure_ || !watched_.engine) return;
  print_failure_once(table_.comm_hash(), settings_, holds_streams_, *failure_);
  failure_ = failure_->printed();
  if (!holds_streams_) watched_.engine->stop();
}

void Watchdog::abort() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  if (!failure_) {
    set_failure(error_or_oom([&] {
      return Error(tuttiInvalidUsage, fmt::format("rank {} was aborted by tuttiCommAbort.", rank_));
    }));
  }
  if (watched_.engine) watched_.engine->stop();
}

void Watchdog::revoke() {
  const std::lock_guard lock(mutex_);
  revoked_ = true;
  set_failure(
      Error(tuttiInvalidUsage,
            fmt::format("rank {} has revoked its communicator. Shrink, split or destroy it.", rank_)));
  if (watched_.engine) watched_.engine->stop();
  *reported_ = true;
  table_.mark(rank_, RankState::revoked);
  loop_.wake();
}

bool Watchdog::is_holding_stream() {
  const std::lock_guard lock(mutex_);
  return failure_ && holds_streams_ && !revoked_ && watched_.engine &&
         watched_.engine->status().state != cuda::EngineStatus::State::fine;
}

void Watchdog::release_streams() {
  const std::lock_guard lock(mutex_);
  holds_streams_ = false;
  look_for_failure();
  if (watched_.engine && failure_) watched_.engine->stop();
}

void Watchdog::hold_streams_again() {
  const std::lock_guard lock(mutex_);
  if (!failure_) holds_streams_ = settings_.follows_nccl;
}

void Watchdog::leave() {
  table_.mark(rank_, RankState::left);
  if (gossips_) loop_.wake();
}

void Watchdog::await_goodbye(std::optional<Seconds> limit) {
  WaitTimer timer;
  poll_until([&](Seconds waited) {
    EventLoop::Lock held = loop_.lock();
    if (!gossip_) return true;
    gossip_->leave();
    const std::vector<int> late = gossip_->awaiting_goodbye();
    held.unlock();
    // An abort shortens the wait of a destroy on another thread.
    if (late.empty() || waited > (aborted_ ? timeouts::kAbortNotice : limit.value_or(Seconds::max())))
      return true;
    const auto describe = [&] {
      return fmt::format("rank {} is leaving, and is waiting for {} to hear of it", rank_,
                         list_ranks(late, &table_));
    };
    timer.check_time(settings_, describe, steady_now());
    return false;
  });
}

void Watchdog::say_goodbye(std::optional<Seconds> limit) noexcept {
  if (!gossips_) return;
  best_effort([&] { await_goodbye(limit); });
  // Of two ranks that leave at once, at least one then reads the other's totals.
  loop_.sync();
  const EventLoop::Lock held = loop_.lock();
  gossip_.reset();
  channels_.reset();
  gossips_ = false;
}

}  // namespace tutti
