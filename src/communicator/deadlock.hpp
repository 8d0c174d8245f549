// Finds processes that wait for each other in a circle, over one communicator or several.
//
// A process tells of a long wait on all its communicators' boards, so a circle shows on any that has a rank
// of each process in it. The standings there are of different moments. So each process vouches that it cannot
// make the call that the one before it needs until its own wait is over, which is a fact about the program
// and true at any moment. Only then is it a deadlock, and no mere lateness.
#pragma once

#include "src/communicator/progress.hpp"

namespace tutti {

// While it lasts, the process's other communicators know of this one.
class Enrolment {
 public:
  explicit Enrolment(Communicator& communicator);
  Enrolment(const Enrolment&) = delete;
  ~Enrolment();

 private:
  Communicator* communicator_;
};

// For each look at a job that waits at that cursor. `blocks`: one of the program's threads waits for the job
// with no limit, and all calls made before that have been started. Throws if the wait can never end.
void look_for_deadlock(const Job& job, const host::Task::Cursor& cursor, bool blocks);

}  // namespace tutti
