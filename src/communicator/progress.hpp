// The one wait loop of the host path.
#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "src/host/task.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

class Communicator;

// Says when a thread stops working on calls that are not all done. It also stops when a call in the
// background has ended.
struct ProgressLimit {
  Time end = Time::max();
  const std::atomic<int>* rivals = nullptr;  // it stops while any other thread wants the executor
  bool sleeps = true;                        // if not, it stops when it would
  // A thread that lets go of the executor while it sleeps has these. The second returns false if another
  // thread took the executor meanwhile.
  std::function<void()> before_sleep{};
  std::function<bool()> after_sleep{};
};

// Advances the communicators' pending calls together until all are done, or until the limit. An error fails
// every communicator whose call it cuts short. `interrupt` runs before each sleep, and may throw. Returns
// false if it stopped when nothing could move.
bool progress(std::span<Communicator* const> communicators, const ProgressLimit* limit = nullptr,
              const std::function<void()>& interrupt = {});

// Call this in a handler. It fails the communicator with the executor's exception, and returns the failure.
Error fail_with_current_exception(Communicator& communicator);

}  // namespace tutti
