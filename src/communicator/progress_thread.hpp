// Carries on host calls that their caller does not wait for. Its thread starts with the first of them.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <variant>
#include <vector>

#include "src/communicator/progress.hpp"
#include "tutti/detail/core/operation.hpp"

namespace tutti {

// The calls of one group, on any communicators. Safe from any thread.
class Request {
 public:
  // The flag is set if wait() throws to one of the program's threads.
  void add_call(const std::shared_ptr<std::atomic<bool>>& reported);
  void end_call(const std::optional<Error>& failure);
  // Returns false if some call is still going on after `limit`. Otherwise throws the first failure, if any.
  bool wait(std::optional<Seconds> limit = std::nullopt);

  // `ended` runs once, when all the calls have ended.
  void notify(std::function<void()> ended);

  std::atomic<bool> overdue{false};  // set by tuttiRequestTimeOut; orders nothing
  // The request keeps alive what the library allocated for its calls.
  std::vector<std::shared_ptr<void>> keep_alive;

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  std::function<void()> on_end_;
  int calls_ = 0;
  std::optional<Error> failure_;
  std::vector<std::shared_ptr<std::atomic<bool>>> reported_;
};

class ProgressThread {
 public:
  using Work = std::variant<PendingCall, Operation>;  // a call that has been started, or one that has not

  explicit ProgressThread(Communicator& communicator) : communicator_(communicator) {}
  // Its calls must have ended, or be failing.
  ~ProgressThread();

  // While it is busy, the communicator's executor is this thread's, and every host call must go through
  // take().
  [[nodiscard]] bool busy() const { return busy_.load(std::memory_order_acquire); }
  void take(const Work& work, std::shared_ptr<Request> request);

 private:
  struct Assignment {
    Work work;
    std::shared_ptr<Request> request;
  };

  void run(const std::stop_token& stop);
  void make_progress();
  void end_calls(const std::optional<Error>& failure);

  Communicator& communicator_;
  std::atomic<bool> busy_{false};           // release/acquire: hands the executor back
  std::atomic<bool> has_new_calls_{false};  // set before the doorbell is rung
  Descriptor wakeup_;

  std::mutex mutex_;
  std::vector<Assignment> inbox_;

  std::vector<PendingCall> calls_;  // the thread's own
  std::jthread thread_;
};

}  // namespace tutti
