// Carries on the host calls that their caller does not wait for. Waking a thread costs more than most calls,
// so the program's own threads do that work whenever they are in the library: a new call starts at once
// beside the others, and a thread that waits for a request advances it. The progress thread takes over once
// they have been away for a moment, or would have to sleep.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "src/communicator/pending_calls.hpp"
#include "src/communicator/progress.hpp"
#include "src/communicator/request.hpp"
#include "tutti/detail/core/operation.hpp"

namespace tutti {

// Requests share this object, and so it may outlive its communicator.
class ProgressThread : public std::enable_shared_from_this<ProgressThread> {
 public:
  explicit ProgressThread(Communicator& communicator) : communicator_(&communicator) {}
  // The communicator calls this at its end, when its calls have ended or are failing.
  void stop();

  // True while there are calls in the background. The executor and the pending calls are then this object's.
  [[nodiscard]] bool busy() const { return busy_.load(std::memory_order_acquire); }

  // These two add to `request`, and make it if it is null. The first is Communicator::start() for when this
  // is busy, and the second moves the pending calls to the background.
  void start_beside(Operation& operation, int polls, std::shared_ptr<Request>& request);
  void take_over(std::shared_ptr<Request>& request);

  // Any thread may call these three. The first advances the calls until the request has ended, the time has
  // come, or the thread would sleep. The second advances them once, unless another thread is at it.
  void work_on(const Request& request, Time end);
  void try_once();
  void hurry();

 private:
  class Turn;

  void leave_to_background(std::shared_ptr<Request>& request);
  void run();
  bool advance(const ProgressLimit& limit);
  void end_calls(const std::optional<Error>& failure);
  void wake(bool urgently);
  [[nodiscard]] bool is_inherited() const;

  Communicator* const communicator_;  // alive while this is busy
  std::atomic<bool> busy_{false};     // changes under the mutex; release/acquire: hands the executor back
  std::atomic<int> rivals_{0};        // threads that wait for the mutex; orders nothing

  std::mutex mutex_;  // guards the executor while this is busy, and all that follows
  std::condition_variable woken_;
  Time last_turn_;
  Time last_review_;
  Seconds nap_{};  // how long the thread now stays away; 0 while it waits to be woken
  unsigned turns_until_share_ = 0;
  bool urgent_ = false;
  bool waits_for_peers_ = false;  // the thread sleeps in the wait loop
  bool stopping_ = false;
  PendingCalls::List callbacks_;  // calls whose requests have a callback to run
  pid_t process_ = 0;
  std::jthread thread_;
};

}  // namespace tutti
