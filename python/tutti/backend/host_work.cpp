#include "host_work.hpp"

#include <c10/util/ScopeExit.h>
#include <c10/util/thread_name.h>
#include <torch/csrc/autograd/engine.h>

namespace tutti::pytorch {
namespace {

// Waking the library's thread, and then the caller, costs about this much. So a small call that nobody waits
// for yet gets that long to end on the caller's thread.
constexpr Seconds kSmallCallBudget{60e-6};
constexpr std::size_t kSmallCallBytes = 256 << 10;
// The timer looks this often for futures that have timed out, so that taking one need not wake it.
constexpr Milliseconds kDeadlinePeriod{250};
// An abort waits no longer for the callbacks, since one may be waiting for anything.
constexpr Seconds kCallbackPatience{1};

Clock::time_point after(Milliseconds time) {
  return Clock::now() + std::min<Milliseconds>(time, std::chrono::years(10));
}

int result_of(const std::exception_ptr& failure) {
  return static_cast<int>(failure ? c10d::WorkResult::COMM_ERROR : c10d::WorkResult::SUCCESS);
}

}  // namespace

void HostWork::submit() {
  submitted_ = true;
  queue_->submit(*this);
}

void HostWork::launch(Seconds budget, std::unique_lock<std::mutex>* order) {
  const Communicator::Launched launched = queue_->communicator().launch(batch.calls, nullptr, budget);
  request_ = launched.request;
  if (launched.request) return;
  if (order) *order = {};  // the end may run a callback that makes a call
  end(launched.failure);
}

bool HostWork::ends_within(Seconds limit) {
  if (has_ended_) return true;
  if (!request_) return false;
  const tuttiResult_t result = tuttiRequestWait(request_, limit.count());
  if (result == tuttiInProgress) return false;
  end(result == tuttiSuccess ? nullptr : queue_->communicator().last_error());
  return true;
}

void HostWork::end(const std::exception_ptr& failure) {
  // PyTorch promises that a collective's end, and so a barrier's, comes after those of the earlier calls.
  if (batch.has_collectives && !queue_->is_empty()) queue_->end_calls_before(*this);
  std::unique_lock lock(ending_);
  if (has_ended_) return;
  std::exception_ptr outcome = failure;
  try {
    if (!outcome) batch.copy_back();
  } catch (const std::exception&) {
    outcome = std::current_exception();
  }
  finish(outcome);
  has_ended_ = true;
  const c10::intrusive_ptr<Future> result_future = result_future_;
  lock.unlock();
  batch.clear();
  // A receive that nobody waits for is owed nothing, so its peer may leave.
  if (outcome && (is_owed() || queue_->communicator().failed_ranks().empty())) {
    const std::lock_guard queue_lock(queue_->mutex_);
    if (!queue_->failure_) queue_->failure_ = outcome;
  }
  if (result_future) result_future->markCompleted(result_of(outcome));
}

// With no limit of its own, a wait that outlasts the call's timeout fails the group.
void HostWork::await(Milliseconds limit) {
  auto give_up = c10::make_scope_exit([this] { was_given_up_ = true; });
  const Clock::time_point deadline = after(given_or(limit, timeout));
  while (queue_->waits_in_vain(*this)) {
    if (Clock::now() >= deadline) {
      if (limit > Milliseconds(0)) throw_timed_out(queue_->communicator(), limit);
      queue_->time_out(*this);
    }
    run_signal_handlers();
  }
  give_up.release();
}

bool HostWork::wait(Milliseconds limit) {
  if (!submitted_) return true;
  if (is_queued_ || !has_ended_) await(limit);
  if (const std::exception_ptr failure = exception()) {
    note_failure_raised();
    std::rethrow_exception(failure);
  }
  synchronize();
  return true;
}

// PyTorch calls this with Python's lock held, which the thread that is ending the work may need.
bool HostWork::isCompleted() { return has_ended_; }

std::exception_ptr HostWork::exception() const {
  std::exception_ptr failure = has_ended_ ? exception_ : nullptr;
  if (failure) queue_->failure_was_seen_ = true;
  return failure;
}

void HostWork::abort() {
  if (!has_ended_) queue_->communicator().abort();
}

void HostWork::expire() {
  tuttiRequestTimeOut(request_);
  await(kNoTimeout);
  std::ignore = exception();
}

void HostWork::complete(Future& future) {
  const std::exception_ptr failure = exception();
  failure ? future.setError(failure) : future.markCompleted(batch.results);
}

c10::intrusive_ptr<Future> HostWork::getFuture() {
  c10::intrusive_ptr<Future> future = new_future();
  // The thread that would complete the future is busy with the callback that asks for it.
  if (queue_->on_own_thread() && !has_ended_) without_python_lock([this] { await(kNoTimeout); });
  {
    const std::lock_guard lock(queue_->mutex_);
    if (future_) return future_;
    if (has_ended_) {
      complete(*future);
      return future_ = future;
    }
    future_ = future;
    is_future_due_ = true;
    deadline_ = after(timeout);
  }
  // DDP's own wait, at the end of the backward pass, would not hear Ctrl-C. So this one comes first.
  // A hook that is written in Python may mean its call to outlast the pass.
  if (torch::autograd::get_current_graph_task_id() >= 0 && PyGILState_Check() == 0)
    torch::autograd::Engine::get_default_engine().queue_callback(
        [work = self()] { work->await(kNoTimeout); });
  return future;
}

c10::intrusive_ptr<Future> HostWork::getFutureResult() {
  const std::lock_guard lock(ending_);
  if (result_future_) return result_future_;
  result_future_ = c10::make_intrusive<Future>(c10::AnyEnumType::get());
  if (has_ended_) result_future_->markCompleted(result_of(exception_));
  return result_future_;
}

void HostQueue::submit(HostWork& work) {
  const bool is_collective = work.batch.has_collectives;
  if (is_collective && on_own_thread()) {
    work.launch(kSlice);
    return work.await(kNoTimeout);
  }
  std::unique_lock order(submitting_, std::defer_lock);
  if (is_collective) order.lock();
  if (is_collective && !is_empty()) {
    const std::lock_guard lock(mutex_);
    work.is_held_ = !is_ending_ && std::ranges::any_of(collectives_, [](const auto& each) {
      return each->is_held_ || each->future_;
    });
    if (work.is_held_) return enqueue(work);
  }
  work.launch(work.blocking                         ? kSlice
              : work.batch.bytes <= kSmallCallBytes ? kSmallCallBudget
                                                    : Seconds(0),
              &order);
  if (!work.request_) return;
  {
    const std::lock_guard lock(mutex_);
    enqueue(work);
  }
  ask_for_notice(work);
}

void HostQueue::enqueue(HostWork& work) {
  if (!has_thread_) {
    std::thread([self = shared_from_this()]() mutable {
      std::exchange(self, nullptr)->run();
      --threads;
    }).detach();
    ++threads;
  }
  has_thread_ = true;
  (work.batch.has_collectives ? collectives_ : transfers_).push_back(work.self());
  work.is_queued_ = true;
  ++queued_;
}

// The queue keeps the work until it has had this notice.
void HostQueue::ask_for_notice(HostWork& work) {
  const auto notice = [](void* argument) {
    HostWork& ended = *static_cast<HostWork*>(argument);
    const std::lock_guard lock(ended.queue_->mutex_);
    ended.was_notified_ = true;
    ended.queue_->has_work_.notify_one();
  };
  tuttiRequestNotify(work.request_, notice, &work);
}

void HostQueue::end_calls_before(const HostWork& work) {
  std::vector<c10::intrusive_ptr<HostWork>> earlier;
  {
    const std::lock_guard lock(mutex_);
    for (const Works* works : {&collectives_, &transfers_}) {
      for (const auto& each : *works) {
        if (each.get() == &work || each->sequence_number > work.sequence_number) break;
        if (!each->has_ended_) earlier.push_back(each);
      }
    }
  }
  // The library has ended those that are only collectives, though it may not have said so yet.
  for (const auto& each : earlier)
    each->ends_within(each->batch.has_sends || each->batch.has_receives ? Seconds(0) : Seconds(-1));
}

// Waits for a short while. A work with a future is over only when its callbacks have returned.
bool HostQueue::waits_in_vain(HostWork& work) {
  std::unique_lock lock(mutex_);
  const auto needs_thread = [&] {
    return work.is_queued_ && (work.is_held_ || (work.future_ && !on_own_thread()));
  };
  if (!changed_.wait_for(lock, kSlice, [&] { return !needs_thread(); })) return true;
  lock.unlock();
  return !work.ends_within(kSlice);
}

// A call that is held back has no wait of its own, so the one at the front is given the blame.
void HostQueue::time_out(HostWork& work) {
  std::unique_lock lock(mutex_);
  if (is_behind_callback(work)) {
    lock.unlock();
    std::rethrow_exception(fail_behind_callback());
  }
  tuttiRequestTimeOut((work.is_held_ ? *collectives_.front() : work).request_);
}

bool HostQueue::is_behind_callback(const HostWork& work) const {
  return is_in_callback_ && (work.is_held_ || (work.is_future_due_ && work.was_notified_));
}

// The revoke keeps a call that has been held back from starting later.
std::exception_ptr HostQueue::fail_behind_callback() const {
  tuttiCommRevoke(communicator_->handle(), TUTTI_REVOKE_DEFAULT);
  return std::make_exception_ptr(c10::DistBackendError(
      {__func__, __FILE__, __LINE__},
      communicator_->label().translate("the call timed out behind the callback of another call's future. A "
                                       "callback must not wait for a later call.")));
}

HostQueue::Works HostQueue::all_works() {
  const std::lock_guard lock(mutex_);
  Works all = collectives_;
  all.insert(all.end(), transfers_.begin(), transfers_.end());
  return all;
}

bool HostQueue::has_ended() {
  return std::ranges::all_of(all_works(), [](const auto& each) { return each->ends_within(Seconds(0)); });
}

bool HostQueue::deliver(Milliseconds limit) {
  Works owed = all_works();
  std::erase_if(owed, [](const auto& each) { return each->was_given_up_ || !each->is_owed(); });
  if (limit > kNoTimeout)
    return poll([&] { return std::ranges::all_of(owed, &HostWork::isCompleted); }, limit);
  for (const auto& each : owed) each->await(kNoTimeout);
  return true;
}

void HostQueue::report_failure() {
  const std::lock_guard lock(mutex_);
  if (failure_ && !failure_was_seen_.exchange(true)) std::rethrow_exception(failure_);
}

void HostQueue::abort() {
  communicator_->abort();
  std::unique_lock lock(mutex_);
  is_ending_ = true;
  has_work_.notify_one();
  if (!on_own_thread()) changed_.wait_for(lock, kCallbackPatience, [this] { return !has_thread_; });
}

void HostQueue::run() {
  c10::setThreadName("tutti futures");
  running_queue = this;
  std::jthread timer(std::bind_front(&HostQueue::enforce_deadlines, this));
  std::unique_lock lock(mutex_);
  while (!is_ending_ || !is_empty()) {
    if (c10::intrusive_ptr<HostWork> work = next_to_serve()) {
      lock.unlock();
      serve(*work);
      work.reset();
      lock.lock();
    } else {
      has_work_.wait(lock);
    }
  }
  has_thread_ = false;
  changed_.notify_all();
}

c10::intrusive_ptr<HostWork> HostQueue::next_to_serve() const {
  if (!collectives_.empty() && (collectives_.front()->is_held_ || collectives_.front()->was_notified_))
    return collectives_.front();
  const auto ended = std::ranges::find_if(transfers_, &HostWork::was_notified_);
  return ended == transfers_.end() ? nullptr : *ended;
}

void HostQueue::serve(HostWork& work) {
  if (!work.request_) {
    try {
      work.launch(kSlice);
    } catch (const std::exception&) {
      work.end(std::current_exception());
    }
  }
  std::unique_lock lock(mutex_);
  if (std::exchange(work.is_held_, false) && work.request_) {
    changed_.notify_all();
    lock.unlock();
    return ask_for_notice(work);
  }
  is_in_callback_ = true;
  lock.unlock();
  work.ends_within(Seconds(0));
  lock.lock();
  if (std::exchange(work.is_future_due_, false)) {
    lock.unlock();
    work.complete(*work.future_);
    lock.lock();
  }
  is_in_callback_ = false;
  Works& works = work.batch.has_collectives ? collectives_ : transfers_;
  works.erase(std::ranges::find(works, &work, &c10::intrusive_ptr<HostWork>::get));
  work.is_queued_ = false;
  --queued_;
  changed_.notify_all();
}

// This has a thread of its own, since a callback may be waiting for one of these futures.
void HostQueue::enforce_deadlines(const std::stop_token& stop) {
  std::condition_variable_any stopped;
  while (!stop.stop_requested()) {
    std::vector<c10::intrusive_ptr<Future>> stuck;
    std::unique_lock lock(mutex_);
    stopped.wait_for(lock, stop, kDeadlinePeriod, [] { return false; });
    const Clock::time_point now = Clock::now();
    for (const Works* works : {&collectives_, &transfers_}) {
      for (const auto& each : *works) {
        if (now < each->deadline_ || !each->is_future_due_) continue;
        if (is_behind_callback(*each)) {
          each->is_future_due_ = false;
          stuck.push_back(each->future_);
        } else {
          tuttiRequestTimeOut((each->is_held_ ? collectives_.front() : each)->request_);
        }
      }
    }
    lock.unlock();
    for (const auto& future : stuck) future->setError(fail_behind_callback());
  }
}

}  // namespace tutti::pytorch
