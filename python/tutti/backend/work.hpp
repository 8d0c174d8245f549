#pragma once

#include <torch/version.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "batch.hpp"

namespace tutti::pytorch {

using Future = c10::ivalue::Future;

// What the profiler and a work show of a call.
struct Operation {
  c10d::OpType type;
  const char* title;
};

// What a call returns: a batch, on the host or on a stream.
class Work : public c10d::Work {
 public:
  struct Request {
    Operation operation;
    at::TensorList inputs;
    Milliseconds timeout;
    bool blocking;
  };
  Work(int rank, at::Device device, const Request& request)
      : c10d::Work(rank, request.operation.type, at::hasCallbacks() ? request.operation.title : nullptr,
                   at::hasCallbacks() ? std::optional(request.inputs.vec()) : std::nullopt),
        batch(device),
        timeout(request.timeout),
        blocking(request.blocking) {}

  // Starts the batch. Until then, as in a coalescing block, a wait returns at once.
  virtual void submit() = 0;

  std::vector<at::Tensor> result() override { return batch.results; }
  int sourceRank() const override { return batch.source; }
  std::uint64_t getSequencenumber() const override { return sequence_number; }
#if TORCH_VERSION_MINOR >= 16 || TORCH_VERSION_MAJOR > 2
  Milliseconds getTimeout() const override { return timeout; }
#endif

  Batch batch;
  const Milliseconds timeout;
  const bool blocking;
  std::uint64_t sequence_number = 0;

 protected:
  [[nodiscard]] c10::intrusive_ptr<Future> new_future() const {
    TORCH_CHECK(submitted_, "tutti: a coalesced call has no future until its block has ended.");
    return c10::make_intrusive<Future>(c10::ListType::ofTensors(), batch.device.is_cpu()
                                                                       ? std::vector<at::Device>()
                                                                       : std::vector{batch.device});
  }
  [[noreturn]] static void throw_timed_out(const Communicator& communicator, Milliseconds limit) {
    C10_THROW_ERROR(DistBackendError, communicator.label().translate(
                                          c10::str("the wait timed out after ", Seconds(limit).count(),
                                                   " s. The call goes on, and can be waited for again.")));
  }

  bool submitted_ = false;
};

}  // namespace tutti::pytorch
