#include "stream_work.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/Exceptions.h>

namespace tutti::pytorch {
namespace {

c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

Gpu::Gpu(at::Device its_device, std::unique_ptr<Communicator> its_communicator)
    : device(its_device),
      communicator(std::move(its_communicator)),
      side_stream(c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, true)),
      watchdog_(std::bind_front(&Gpu::watch, this)) {}

// The first failure is kept, since the watchdog's revoke replaces the library's.
std::exception_ptr Gpu::failure() {
  const std::lock_guard lock(failure_->mutex);
  try {
    if (!failure_->error) communicator->check();
  } catch (const c10::Error&) {
    failure_->error = std::current_exception();
  }
  return failure_->error;
}

void Gpu::check() {
  if (!failure()) return;
  note_failure_raised();
  failure_->was_raised = true;
  std::rethrow_exception(failure_->error);
}

// Once the communicator has been aborted, its calls end with no result too.
bool Gpu::has_failed_call() {
  int holds = 0;
  return failure() && (tuttiCommHoldsStream(communicator->handle(), &holds) != tuttiSuccess || holds != 0);
}

// A failure between calls spoils no result. It is left to the next call, and so cannot cut a checkpoint
// short.
void Gpu::watch(const std::stop_token& stop) {
  while (!has_failed_call()) {
    if (stop.stop_requested()) return;
    std::this_thread::sleep_for(kSlice);
  }
  auto pending = std::make_unique<std::shared_ptr<Failure>>(failure_);
  // Python's queue of pending calls may be full for a moment.
  while (!stop.stop_requested() && Py_AddPendingCall(raise_in_python, pending.get()) != 0)
    std::this_thread::sleep_for(kSlice);
  std::ignore = pending.release();
  tuttiCommRevoke(communicator->handle(), TUTTI_REVOKE_DEFAULT);
}

// Python's main thread runs this before its next bytecode, so before it can use what it has waited for.
int Gpu::raise_in_python(void* failure) {
  const std::unique_ptr<std::shared_ptr<Failure>> owned(static_cast<std::shared_ptr<Failure>*>(failure));
  // One death fails several groups, and a second exception would cut short the handler of the first.
  if ((*owned)->was_raised.exchange(true) || note_failure_raised()) return 0;
  torch::translate_exception_to_python((*owned)->error);
  return -1;
}

void Gpu::drain() {
  const c10::Stream last(c10::Stream::UNSAFE, device, last_stream);
  for (const c10::Stream stream : {current_stream(device), last}) poll([&] { return stream.query(); });
}

StreamWork::StreamWork(std::shared_ptr<Gpu> gpu, int rank, const Request& request)
    : Work(rank, gpu->device, request),
      gpu_(std::move(gpu)),
      callers_stream_(current_stream(batch.device)),
      stream_(blocking ? callers_stream_ : gpu_->side_stream),
      ended_(batch.device.type()) {}

StreamWork::~StreamWork() {
  try {
    if (submitted_) release_tensors(std::nullopt);
  } catch (const c10::Error& error) {
    TORCH_WARN(error.what_without_backtrace());
  }
}

void StreamWork::submit() {
  gpu_->check();
  if (stream_ != callers_stream_) {
    c10::Event inputs_ready(batch.device.type());
    inputs_ready.record(callers_stream_);
    inputs_ready.block(stream_);
  }
  const c10::StreamGuard guard(stream_);
  const Communicator::Launched launched =
      gpu_->communicator->launch(batch.calls, static_cast<tuttiStream_t>(stream_.native_handle()), kSlice);
  const auto free_request = c10::make_scope_exit([&] { tuttiRequestFree(launched.request); });
  submitted_ = true;
  gpu_->last_stream = stream_.id();
  if (launched.failure) {
    gpu_->check();
    std::rethrow_exception(launched.failure);
  }
  gpu_->communicator->check(tuttiRequestWait(launched.request, -1));
  batch.copy_back();
  ended_.record(stream_);
  if (stream_ == callers_stream_) batch.clear();
  finish();
}

void StreamWork::release_tensors(std::optional<c10::Stream> waiter) {
  for (const at::Tensor& buffer : batch.buffers) {
    if (waiter != callers_stream_ && !buffer.is_cpu()) buffer.record_stream(stream_);
  }
  batch.clear();
}

void StreamWork::synchronize() {
  if (!submitted_) return;
  const c10::Stream waiter = current_stream(batch.device);
  if (waiter != stream_) ended_.block(waiter);
  release_tensors(waiter);
  c10d::Work::synchronize();
}

bool StreamWork::wait(Milliseconds limit) {
  if (!submitted_) return true;
  synchronize();
  if (limit > kNoTimeout && !poll([this] { return isCompleted(); }, limit))
    throw_timed_out(*gpu_->communicator, limit);
  gpu_->check();
  return true;
}

std::exception_ptr StreamWork::exception() const { return gpu_->failure(); }

c10::intrusive_ptr<Future> StreamWork::getFuture() {
  if (future_) return future_;
  future_ = new_future();
  release_tensors(std::nullopt);  // nothing here learns when a future is waited for
  // The future records its own event, on the stream that is current now.
  const c10::StreamGuard guard(stream_);
  future_->markCompleted(batch.results);
  return future_;
}

}  // namespace tutti::pytorch
