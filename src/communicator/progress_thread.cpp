#include "src/communicator/progress_thread.hpp"

#include <sys/eventfd.h>

#include <bit>

#include "include/tutti/detail/os/out_of_memory.hpp"
#include "src/communicator/communicator.hpp"
#include "transport/socket/process.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti {

void Request::add_call(const std::shared_ptr<std::atomic<bool>>& reported) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(reported_, reported) == 0) reported_.push_back(reported);
  ++calls_;
}

void Request::end_call(const std::optional<Error>& failure) {
  std::unique_lock lock(mutex_);
  if (!failure_) failure_ = failure;
  if (--calls_ != 0) return;
  const std::function<void()> on_end = std::exchange(on_end_, nullptr);
  lock.unlock();
  ended_.notify_all();
  if (on_end) on_end();
}

void Request::notify(std::function<void()> ended) {
  std::unique_lock lock(mutex_);
  if (calls_ != 0) return on_end_.swap(ended);
  lock.unlock();
  ended();
}

bool Request::wait(std::optional<Seconds> limit) {
  std::unique_lock lock(mutex_);
  const auto ended = [&] { return calls_ == 0; };
  if (!limit) ended_.wait(lock, ended);
  if (!ended() && (*limit <= Seconds(0) || !ended_.wait_for(lock, *limit, ended))) return false;
  if (!failure_) return true;
  if (on_programs_thread()) {
    for (const auto& reported : reported_) *reported = true;
  }
  throw Error(*failure_);
}

ProgressThread::~ProgressThread() {
  if (thread_.request_stop()) eventfd_write(wakeup_.get(), 1);
}

void ProgressThread::take(const Work& work, std::shared_ptr<Request> request) {
  if (!thread_.joinable()) {
    wakeup_ = Descriptor(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"));
    thread_ = start_thread([this](const std::stop_token& stop) { run(stop); });
  }
  {
    const std::lock_guard lock(mutex_);
    Assignment assignment{work, std::move(request)};
    inbox_.reserve(std::bit_ceil(inbox_.size() + 1));  // so that a call that was added is sure to end
    assignment.request->add_call(communicator_.watchdog().report_flag());
    inbox_.push_back(std::move(assignment));
    busy_.store(true, std::memory_order_relaxed);
    has_new_calls_ = true;
    eventfd_write(wakeup_.get(), 1);
  }
  communicator_.table().doorbells()[communicator_.rank()].ring();
}

// An idle thread is woken only for new calls, or to stop.
void ProgressThread::run(const std::stop_token& stop) {
  for (pollfd wakeup{wakeup_.get(), POLLIN, 0}; busy() || !stop.stop_requested();) {
    if (busy()) {
      make_progress();
    } else {
      poll(&wakeup, 1, -1);
    }
  }
}

void ProgressThread::make_progress() {
  std::unique_lock lock(mutex_);
  std::vector<Assignment> fresh = std::exchange(inbox_, {});
  has_new_calls_ = false;
  eventfd_t rings = 0;
  eventfd_read(wakeup_.get(), &rings);
  lock.unlock();
  try {
    calls_.reserve(calls_.size() + fresh.size());
    communicator_.watchdog().check();
    for (Assignment& each : fresh) {
      const Operation* operation = std::get_if<Operation>(&each.work);
      calls_.push_back(operation ? PendingCall{&communicator_} : std::get<PendingCall>(each.work));
      calls_.back().request = std::move(each.request);
      if (operation) communicator_.start(*operation, calls_.back().task);
    }
    const ProgressLimit limit{.has_new_calls = &has_new_calls_, .wakeup = &wakeup_};
    progress(calls_, &limit);
    end_calls(std::nullopt);
  } catch (const std::exception& error) {
    const Error failure = error_or_oom([&] { return communicator_.fail(as_error(error)); });
    end_calls(failure);
    for (const Assignment& each : fresh) {
      if (each.request) each.request->end_call(failure);
    }
  }
}

// The thread is free before the last request ends, so that the caller's next call need not go through it.
void ProgressThread::end_calls(const std::optional<Error>& failure) {
  const auto is_over = [&](const PendingCall& call) { return failure || call.task.done(); };
  if (const std::lock_guard lock(mutex_); inbox_.empty() && std::ranges::all_of(calls_, is_over))
    busy_.store(false, std::memory_order_release);
  for (const PendingCall& call : calls_) {
    if (is_over(call)) call.request->end_call(failure);
  }
  std::erase_if(calls_, is_over);
}

}  // namespace tutti
