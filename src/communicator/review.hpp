#pragma once

#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

class Communicator;

// Tells the watchdog about the pending calls, none of which has moved for a while. It throws if one can never
// end, and otherwise returns how long the thread may sleep. If the thread `blocks`, it makes no other call
// until these have ended.
Seconds review_waits(Communicator& communicator, bool blocks);

}  // namespace tutti
