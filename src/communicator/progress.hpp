// The one wait loop of the host path.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "src/health/wait_judge.hpp"
#include "src/host/task.hpp"

namespace tutti {

class Communicator;
class Request;

struct PendingCall {
  Communicator* communicator = nullptr;
  host::Task task{};
  std::optional<WaitState> wait{};
  std::uint64_t tries = 0;
  std::optional<LinkLost> loss{};      // once this is set, the call waits only for the watchdog's verdict
  std::shared_ptr<Request> request{};  // set if a progress thread has the call
};

// Says when a thread stops working on calls that are not all done.
struct ProgressLimit {
  Time end = Time::max();
  // A progress thread stops when this is set, or when any call is done. The descriptor wakes it.
  const std::atomic<bool>* has_new_calls = nullptr;
  const Descriptor* wakeup = nullptr;
};

// Advances the calls together until all are done, or until the limit. An error fails every communicator whose
// call it cuts short. `interrupt` runs before each sleep, and may throw.
void progress(std::span<PendingCall> calls, const ProgressLimit* limit = nullptr,
              const std::function<void()>& interrupt = {});

}  // namespace tutti
