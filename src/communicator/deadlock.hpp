// Finds processes that wait for each other in a circle, over one communicator or several.
//
// A process tells of a long wait on all its communicators' boards, so a circle shows on any that has a rank
// of each process in it. The standings there are of different moments, and any wait may have ended since. So:
//
//   1. Each process vouches that it can do nothing for the one before it until its own wait is over.
//   2. When all have, each tries its call again, and confirms that it has not moved since it told of it.
//
// Whoever moved first after confirming would need another to have moved before. So when all have confirmed it
// is a deadlock, and no mere lateness.
#pragma once

#include "src/communicator/progress.hpp"

namespace tutti {

// Between these two, the process's other communicators know of this one.
void enrol(Communicator& communicator);
void withdraw(Communicator& communicator);

// For each look at one of a thread's jobs, which has just been tried and waits at that cursor. Throws if the
// wait can never end.
void look_for_deadlock(PendingCall& job, const host::Task::Cursor& cursor, std::span<const PendingCall> jobs,
                       const ProgressLimit* shift);

}  // namespace tutti
