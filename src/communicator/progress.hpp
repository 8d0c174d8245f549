// The one wait loop of the host path.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "src/health/rank_status.hpp"
#include "src/host/task.hpp"
#include "src/settings/wait_timer.hpp"

namespace tutti {

class Communicator;
class Request;

struct PendingCall {
  struct Wait {
    WaitTimer timer;
    Debounce hopeless;
    WaitEdge stall;
  };
  Communicator* communicator = nullptr;
  host::Task task{};
  std::optional<Wait> wait{};
  std::shared_ptr<Request> request{};  // if a worker has it
};

// When a thread stops working on jobs that are not all done.
struct ProgressLimit {
  WaitTimer::Clock::time_point end = WaitTimer::Clock::time_point::max();
  // For a worker, whose shift ends when this is set or any job is done. The bell wakes it.
  const std::atomic<bool>* news = nullptr;
  const Descriptor* wakeup = nullptr;
};

// Advances the jobs together until all are done, or the shift ends. An error fails every communicator whose
// job it cuts short.
void progress(std::span<PendingCall> jobs, const ProgressLimit* shift = nullptr);

}  // namespace tutti
