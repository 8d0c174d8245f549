#include "src/communicator/request.hpp"

#include <algorithm>

#include "src/communicator/progress_thread.hpp"
#include "transport/socket/process.hpp"

namespace tutti {

void Request::add_calls(int calls, std::shared_ptr<ProgressThread> thread,
                        std::shared_ptr<std::atomic<bool>> reported) {
  if (std::ranges::count(parts_, thread, &Part::thread) == 0)
    parts_.push_back({std::move(thread), std::move(reported)});
  const std::lock_guard lock(mutex_);
  calls_ += calls;
}

bool Request::end_call(const std::optional<Error>& failure) {
  std::unique_lock lock(mutex_);
  if (!failure_) failure_ = failure;
  if (--calls_ != 0) return false;
  const bool has_callback = on_end_ != nullptr;
  if (has_callback) due_.swap(on_end_);
  lock.unlock();
  ended_.notify_all();
  return has_callback;
}

void Request::hurry() const {
  for (const Part& part : parts_) part.thread->hurry();
}

void Request::notify(std::function<void()> ended) {
  std::unique_lock lock(mutex_);
  const bool goes_on = !has_ended();
  if (goes_on) on_end_.swap(ended);
  lock.unlock();
  goes_on ? hurry() : ended();
}

bool Request::wait(std::optional<Seconds> limit) {
  if (!has_ended()) {
    const Time end = limit ? steady_now() + *limit : Time::max();
    const bool only_tests = limit && *limit <= Seconds(0);
    if (parts_.size() == 1) {
      only_tests ? parts_.front().thread->try_once() : parts_.front().thread->work_on(*this, end);
    } else {
      hurry();
    }
    std::unique_lock lock(mutex_);
    const auto ended = [&] { return has_ended(); };
    if (!limit) ended_.wait(lock, ended);
    if (!ended() && (only_tests || !ended_.wait_for(lock, end - steady_now(), ended))) return false;
  }
  if (!failure_) return true;
  if (on_programs_thread()) {
    for (const Part& part : parts_) *part.reported = true;
  }
  throw Error(*failure_);
}

}  // namespace tutti
