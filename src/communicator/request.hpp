#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

class ProgressThread;

// The calls of one group that go on in the background, on any communicators. Safe from any thread.
class Request {
 public:
  // The group adds these before it shares the request. The flag is set if wait() throws to one of the
  // program's threads.
  void add_calls(int calls, std::shared_ptr<ProgressThread> thread,
                 std::shared_ptr<std::atomic<bool>> reported);
  // Returns true if run_callback() must follow.
  bool end_call(const std::optional<Error>& failure);
  void run_callback() { std::exchange(due_, nullptr)(); }
  [[nodiscard]] bool has_ended() const { return calls_.load(std::memory_order_acquire) == 0; }

  // Returns false if some call is still going on after `limit`. Otherwise throws the first failure, if any.
  bool wait(std::optional<Seconds> limit = std::nullopt);
  // `ended` runs once, when all the calls have ended.
  void notify(std::function<void()> ended);
  // Has the progress threads take up the calls at once.
  void hurry() const;

  std::atomic<bool> overdue{false};  // set by tuttiRequestTimeOut; orders nothing
  // The request keeps alive what the library allocated for its calls.
  std::vector<std::shared_ptr<void>> keep_alive;

 private:
  struct Part {
    std::shared_ptr<ProgressThread> thread;
    std::shared_ptr<std::atomic<bool>> reported;
  };

  std::vector<Part> parts_;  // one for each communicator
  std::mutex mutex_;
  std::condition_variable ended_;
  std::function<void()> on_end_;
  std::function<void()> due_;
  // This changes under the mutex. Release/acquire: 0 publishes the results and the failure.
  std::atomic<int> calls_{0};
  std::optional<Error> failure_;
};

}  // namespace tutti
