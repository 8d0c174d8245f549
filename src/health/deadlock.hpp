// Finds ranks whose blocking host calls wait for each other in a cycle. The statuses that show a cycle are of
// different moments, and any of its waits may have ended since. So:
//
//   1. Each rank acknowledges that it can do nothing for the rank before it until its own wait is over.
//   2. When all have, each tries its call again, and confirms that the call has still not moved.
//
// Whichever rank moved first after confirming would need another to have moved before it. So when all have
// confirmed it is a deadlock, and no mere lateness.
#pragma once

#include "src/health/own_status.hpp"

namespace tutti {

// Says whether that rank's wait needs a call that this rank can make only after its own wait.
using HoldsUp = std::function<bool(int rank, const WaitRecord& theirs)>;

class DeadlockSearch {
 public:
  // Call this after each try of the waiting call. It returns the error once the deadlock is proved.
  std::optional<Error> step(OwnStatus& own, const WaitRecord& wait, const HoldsUp& holds_up);

 private:
  std::uint64_t acknowledged_by_all_ = 0;  // the cycle, at the last step
};

}  // namespace tutti
