// Calls on CPU tensors.
//
// A future's callback may make further collectives, and those must come in the same order on all ranks,
// whether it runs at once or later. So one thread runs the callbacks in the order of their calls, and a
// collective is held back until the callbacks of all earlier ones have returned.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "work.hpp"

namespace tutti::pytorch {

class HostQueue;

class HostWork final : public Work {
 public:
  HostWork(std::shared_ptr<HostQueue> queue, int rank, const Request& request)
      : Work(rank, at::kCPU, request), queue_(std::move(queue)) {}
  ~HostWork() override { tuttiRequestFree(request_); }

  void submit() override;
  bool wait(Milliseconds limit) override;
  bool isCompleted() override;
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override;
  void abort() override;
  // Ends the call as at its timeout, unless it has ended. The caller reports that.
  void expire();
  c10::intrusive_ptr<Future> getFuture() override;
  c10::intrusive_ptr<Future> getFutureResult() override;
#if TORCH_VERSION_MINOR >= 16 || TORCH_VERSION_MAJOR > 2
  bool hasFutureResult() const override { return true; }
#endif

 private:
  friend class HostQueue;

  void launch(Seconds budget, std::unique_lock<std::mutex>* order = nullptr);
  // Returns true if the library's calls end within that time. The outputs are then in their tensors.
  bool ends_within(Seconds limit);
  void end(const std::exception_ptr& failure);
  void await(Milliseconds limit);
  void complete(Future& future);
  [[nodiscard]] bool is_owed() const { return batch.has_collectives || batch.has_sends; }
  [[nodiscard]] c10::intrusive_ptr<HostWork> self() {
    return c10::intrusive_ptr<HostWork>::reclaim_copy(this);
  }

  const std::shared_ptr<HostQueue> queue_;
  std::atomic<tuttiRequest_t> request_ = nullptr;  // set once, if the calls go on in the background
  std::atomic<bool> has_ended_ = false;            // publishes the outputs and the failure
  std::atomic<bool> is_queued_ = false;            // changes under the queue's mutex
  std::atomic<bool> was_given_up_ = false;         // a wait for it has ended early, so no peer is owed it
  std::mutex ending_;
  c10::intrusive_ptr<Future> result_future_;  // guarded by ending_

  // The queue's mutex guards these.
  bool is_held_ = false;
  bool was_notified_ = false;
  c10::intrusive_ptr<Future> future_;
  bool is_future_due_ = false;                             // no thread has begun to complete it
  Clock::time_point deadline_ = Clock::time_point::max();  // a future counts as somebody who waits
};

// The calls of one group that did not end at once. Its thread starts with the first of them.
class HostQueue : public std::enable_shared_from_this<HostQueue> {
 public:
  explicit HostQueue(std::unique_ptr<Communicator> communicator) : communicator_(std::move(communicator)) {}

  [[nodiscard]] Communicator& communicator() const { return *communicator_; }
  // True if no call is in progress.
  bool has_ended();
  // Waits for the collectives and sends, unless their wait has been given up. Returns false at the limit.
  bool deliver(Milliseconds limit = kNoTimeout);
  // Throws a failure that no caller has seen.
  void report_failure();
  // Fails the calls in progress, and ends the thread.
  void abort();

  // The number of the queues' threads in this process. It orders their callbacks before Python's end.
  static inline std::atomic<int> threads = 0;

 private:
  friend class HostWork;
  using Works = std::deque<c10::intrusive_ptr<HostWork>>;

  [[nodiscard]] bool is_empty() const { return queued_ == 0; }
  Works all_works();
  void submit(HostWork& work);
  void enqueue(HostWork& work);
  static void ask_for_notice(HostWork& work);
  void end_calls_before(const HostWork& work);
  bool waits_in_vain(HostWork& work);
  void time_out(HostWork& work);
  [[nodiscard]] bool is_behind_callback(const HostWork& work) const;
  [[nodiscard]] std::exception_ptr fail_behind_callback() const;
  [[nodiscard]] bool on_own_thread() const { return running_queue == this; }

  void run();
  [[nodiscard]] c10::intrusive_ptr<HostWork> next_to_serve() const;
  void serve(HostWork& work);
  void enforce_deadlines(const std::stop_token& stop);

  static inline thread_local const HostQueue* running_queue = nullptr;

  const std::unique_ptr<Communicator> communicator_;
  std::atomic<int> queued_ = 0;
  std::atomic<bool> failure_was_seen_ = false;
  std::mutex submitting_;  // keeps the queue in the order of the library's calls

  // No work may be destroyed under this mutex, since freeing a tensor may need Python's lock.
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable changed_;
  Works collectives_;
  Works transfers_;  // these end in any order
  std::exception_ptr failure_;
  bool is_in_callback_ = false;
  bool is_ending_ = false;
  bool has_thread_ = false;
};

}  // namespace tutti::pytorch
