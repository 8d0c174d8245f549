// Calls on CUDA tensors. They use PyTorch's general streams and events, so they build without CUDA's headers.
#pragma once

#include <c10/core/Event.h>

#include <thread>

#include "work.hpp"

namespace tutti::pytorch {

// One rank's GPU in one group.
//
// A failed call's output is garbage, and the program may make no further call before it reads that. So the
// library holds the call's stream, and a watchdog thread has Python raise the error before it lets the stream
// go on.
class Gpu {
 public:
  Gpu(at::Device its_device, std::unique_ptr<Communicator> its_communicator);

  // The first returns the communicator's failure, if it has one, and the second throws it.
  std::exception_ptr failure();
  void check();
  // Waits until the calls so far have ended.
  void drain();
  // Call this before the communicator is ended on purpose, which is no failure.
  void stop_watchdog() {
    std::call_once(stopped_, [this] { watchdog_ = {}; });
  }

  const at::Device device;
  const std::unique_ptr<Communicator> communicator;
  const c10::Stream side_stream;
  // The library runs the calls in order, so they have all ended when this stream has.
  std::atomic<c10::StreamId> last_stream{side_stream.id()};

 private:
  struct Failure {
    std::mutex mutex;
    std::exception_ptr error;
    std::atomic<bool> was_raised = false;
  };
  bool has_failed_call();
  void watch(const std::stop_token& stop);
  static int raise_in_python(void* failure);

  const std::shared_ptr<Failure> failure_ = std::make_shared<Failure>();
  std::once_flag stopped_;
  std::jthread watchdog_;
};

// A wait orders streams, and holds the caller only if it is given a timeout.
//
// PyTorch reuses a freed tensor's memory in the order of the stream that allocated it. So a call on another
// stream keeps its tensors until the caller's stream has waited for it. record_stream is the fallback, since
// it delays their reuse until the CPU has seen the call end, which raises peak memory.
class StreamWork final : public Work {
 public:
  StreamWork(std::shared_ptr<Gpu> gpu, int rank, const Request& request);
  ~StreamWork() override;

  void submit() override;
  bool wait(Milliseconds limit) override;
  void synchronize() override;
  void blockCurrentStream() override { synchronize(); }
  bool isCompleted() override { return submitted_ && ended_.query(); }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override;
  void abort() override { gpu_->communicator->abort(); }
  c10::intrusive_ptr<Future> getFuture() override;

 private:
  void release_tensors(std::optional<c10::Stream> waiter);

  const std::shared_ptr<Gpu> gpu_;
  const c10::Stream callers_stream_;
  const c10::Stream stream_;
  c10::Event ended_;
  c10::intrusive_ptr<Future> future_;
};

}  // namespace tutti::pytorch
