// A thread's group: calls that are held back until its end, and then advance together.
#pragma once

#include <functional>
#include <vector>

#include "src/api/arguments.hpp"
#include "src/api/handle.hpp"

namespace tutti::api {

// How many groups this thread has open.
inline thread_local constinit int group_depth = 0;

// The communicators that a group makes. They may be waiting for each other, so if the group's end fails
// over one, it ends them all.
class PendingComms {
 public:
  // Throws the failure that make() has kept, if any.
  void check();
  void make(tuttiComm_t* comm, const std::function<tuttiComm*()>& maker);

 private:
  std::mutex mutex_;
  std::optional<Error> failure_;
  std::vector<tuttiComm_t*> made_;
};
// The open group's.
std::shared_ptr<PendingComms> pending_comms();

// Work that waits for other ranks, such as an init. It runs after the group's calls, on a thread of its own,
// and gets their request if they are still going on. It returns whether it is done.
using AsyncJob = std::function<bool(const std::shared_ptr<Request>&)>;

void defer(tuttiComm* handle, const Checked& call);
void defer(AsyncJob async_job);
void defer_past_async_jobs(tuttiComm* handle, const Checked& call);
// Makes the open group end with the exception in flight.
void fail_group();
// Ends one level; the outermost runs what was deferred. False if some of that goes on in the background.
bool end_group();

// Runs a call, or holds it back if a group is open. False if it goes on in the background.
[[gnu::always_inline]] inline bool issue(tuttiComm* handle, Communicator& communicator, Checked& checked) {
  const bool to_itself = is_self_transfer(checked.operation.call, communicator.rank());
  if (group_depth > 0) {
    defer(handle, checked);
    return true;
  }
  if (checked.on_gpu || to_itself || !communicator.settings().blocking) {
    defer(handle, checked);
    ++group_depth;
    return end_group();
  }
  if (communicator.progress_thread().busy()) {
    std::shared_ptr<Request> request;
    communicator.progress_thread().start_beside(checked.operation, host::BriefWait::kUsualPolls, request);
    if (request) request->wait();
  } else if (!communicator.start(checked.operation, host::BriefWait::kUsualPolls)) {
    communicator.finish_calls();
  }
  return true;
}

// As guarded(), for a call that may be part of a group.
template <typename Body>
tuttiResult_t groupable(const char* function, const Body& body) noexcept {
  try {
    return result_of(body);
  } catch (...) {
    if (group_depth > 0) fail_group();
    return absorb_exception(function);
  }
}

// For a call that only defers: outside a group it is a group of its own.
template <typename Body>
tuttiResult_t as_group(const char* function, const Body& body) noexcept {
  ++group_depth;
  const tuttiResult_t deferred = groupable(function, body);
  const tuttiResult_t ended = guarded(function, end_group);
  return deferred != tuttiSuccess ? deferred : ended;
}

}  // namespace tutti::api
