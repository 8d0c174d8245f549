#include "src/communicator/progress_thread.hpp"

#include "src/communicator/communicator.hpp"
#include "src/communicator/review.hpp"
#include "tutti/detail/os/out_of_memory.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti {
namespace {

// A call of this size gains from starting in the background at once, and hardly notices a system call.
constexpr std::uint64_t kWorthWaking = 256 << 10;
// While the calls in the background stand still, one in this many of the other calls looks at them.
constexpr unsigned kTurnsPerShare = 16;

}  // namespace

// Gives one of the program's threads the executor.
class ProgressThread::Turn {
 public:
  explicit Turn(ProgressThread& thread) : thread_(thread) {
    if (!thread_.mutex_.try_lock()) {
      ++thread_.rivals_;
      thread_.mutex_.lock();
      --thread_.rivals_;
    }
    // If the thread slept on, each message of this thread's calls would cost its sender a system call.
    if (std::exchange(thread_.waits_for_peers_, false)) thread_.communicator_->doorbell().ring();
  }
  Turn(const Turn&) = delete;
  ~Turn() {
    thread_.last_turn_ = steady_now();
    thread_.mutex_.unlock();
  }

 private:
  ProgressThread& thread_;
};

void ProgressThread::start_beside(Operation& operation, int polls, std::shared_ptr<Request>& request) {
  const Turn turn(*this);
  if (busy() && turns_until_share_-- == 0) turns_until_share_ = advance({.end = Time()}) ? 0 : kTurnsPerShare;
  if (!communicator_->start(operation, polls)) leave_to_background(request);
}

void ProgressThread::take_over(std::shared_ptr<Request>& request) {
  const Turn turn(*this);
  leave_to_background(request);
}

// The calls that have no request are the latest.
void ProgressThread::leave_to_background(std::shared_ptr<Request>& request) try {
  PendingCalls::List& calls = communicator_->calls().all();
  auto first = calls.end();
  while (first != calls.begin() && !std::prev(first)->request) --first;
  if (!thread_.joinable()) {
    process_ = getpid();
    thread_ = start_thread([this] { run(); });
  }
  if (!request) request = std::make_shared<Request>();
  request->add_calls(static_cast<int>(std::distance(first, calls.end())), shared_from_this(),
                     communicator_->watchdog().report_flag());
  bool is_large = false;
  for (auto pending = first; pending != calls.end(); ++pending) {
    pending->request = request;
    is_large = is_large || pending->call.count * size_of(pending->call.type) >= kWorthWaking;
  }
  busy_.store(true, std::memory_order_relaxed);
  if (nap_ == Seconds(0) || (is_large && nap_ > timeouts::kTakeOver)) wake(false);
} catch (const std::exception&) {
  throw fail_with_current_exception(*communicator_);  // nothing else would keep the calls from their buffers
}

void ProgressThread::wake(bool urgently) {
  urgent_ = urgent_ || urgently;
  nap_ = timeouts::kTakeOver;
  woken_.notify_one();
}

// A forked child shares the FIFOs with its parent, and must leave them alone.
bool ProgressThread::is_inherited() const { return process_ != getpid(); }

void ProgressThread::work_on(const Request& request, Time end) {
  if (is_inherited()) return;
  // A thread that already sleeps for these calls is woken as soon as this one would be.
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && waits_for_peers_) return;
  const Turn turn(*this);
  const ProgressLimit limit{.end = end, .rivals = &rivals_, .sleeps = false};
  // The progress thread needs the mutex to run a callback.
  for (bool goes_on = true; goes_on && !request.has_ended() && callbacks_.empty();)
    goes_on = advance(limit) && rivals_ == 0 && (end == Time::max() || steady_now() < end);
  if (!request.has_ended()) wake(true);
}

// This is no Turn, so that the progress thread can go on between a program's tests.
void ProgressThread::try_once() {
  if (is_inherited()) return;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && busy() && !waits_for_peers_)
    advance({.end = Time()});
}

// If the mutex is taken, some thread is advancing the calls, or the progress thread follows within a nap.
void ProgressThread::hurry() {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && !waits_for_peers_) wake(true);
}

void ProgressThread::stop() {
  {
    const Turn turn(*this);
    stopping_ = true;
    wake(true);
  }
  if (thread_.joinable()) thread_.join();
}

void ProgressThread::run() {
  std::unique_lock lock(mutex_);
  const ProgressLimit limit{.rivals = &rivals_,
                            .before_sleep =
                                [&] {
                                  waits_for_peers_ = true;
                                  lock.unlock();
                                },
                            .after_sleep =
                                [&] {
                                  lock.lock();
                                  return std::exchange(waits_for_peers_, false);
                                }};
  while (busy() || !callbacks_.empty() || !stopping_) {
    const Seconds away = steady_now() - last_turn_;
    if (!callbacks_.empty()) {
      PendingCalls::List ended = std::exchange(callbacks_, {});
      lock.unlock();
      for (; !ended.empty(); ended.pop_front()) ended.front().request->run_callback();
      lock.lock();
    } else if (busy() && rivals_ == 0 && (urgent_ || away >= timeouts::kTakeOver)) {
      urgent_ = false;
      nap_ = timeouts::kTakeOver;
      advance(limit);
    } else if (!busy() && away > timeouts::kLongestAbsence) {
      urgent_ = false;
      nap_ = {};
      woken_.wait(lock);
    } else if (woken_.wait_for(lock, nap_) == std::cv_status::timeout) {
      nap_ = std::min(2 * nap_, timeouts::kLongestAbsence);
    }
  }
}

// Returns as progress() does.
bool ProgressThread::advance(const ProgressLimit& limit) {
  std::optional<Error> failure;
  bool moved = false;
  try {
    moved = progress({&communicator_, 1}, &limit);
    // The wait loop reviews only before it sleeps, which a program that keeps coming back would prevent.
    if (const Time now = steady_now(); !limit.before_sleep && now - last_review_ > timeouts::kReview) {
      last_review_ = now;
      review_waits(*communicator_, /*blocks=*/false);
    }
  } catch (const std::exception& error) {
    failure = error_or_oom([&] { return communicator_->fail(as_error(error)); });
  }
  // Another thread may have ended the calls while this one slept.
  if (busy()) end_calls(failure);
  return moved;
}

// The executor is handed back before the last request ends, so that the caller's next call needs no Turn.
void ProgressThread::end_calls(const std::optional<Error>& failure) {
  PendingCalls& calls = communicator_->calls();
  if (failure) calls.end_all();
  if (!calls.has_ended()) return;
  PendingCalls::List ended = calls.take_ended();
  if (calls.empty()) busy_.store(false, std::memory_order_release);
  while (!ended.empty()) {
    if (ended.front().request && ended.front().request->end_call(failure)) {
      callbacks_.splice(callbacks_.end(), ended, ended.begin());
      woken_.notify_one();
    } else {
      ended.pop_front();
    }
  }
}

}  // namespace tutti
