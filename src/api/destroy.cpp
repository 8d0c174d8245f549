// Ending a communicator, or its calls.
#include "src/api/handle.hpp"

namespace tutti::api {
namespace {

bool finalize(Communicator& communicator) {
  if (communicator.finalized()) fail(tuttiInvalidArgument, "comm has been finalized already.");
  if (communicator.watchdog().revoked()) fail(tuttiInvalidArgument, "comm has been revoked. Destroy it.");
  communicator.finalize();
  if (!communicator.settings().blocking && communicator.at_work()) return false;
  communicator.settle();
  return true;
}

// Returns true once no call touches its buffers. A kernel that is queued behind the user's own may take
// longer.
bool revoke(tuttiComm& handle, int flags) {
  if (flags != TUTTI_REVOKE_DEFAULT) fail(tuttiInvalidArgument, "revokeFlags is {}, but must be 0.", flags);
  const bool blocking = handle.inspect([](Communicator& communicator) {
    communicator.watchdog().revoke();
    communicator.watchdog().flush();
    return communicator.settings().blocking;
  });
  const auto at_work = [&] { return handle.inspect([](Communicator& each) { return each.at_work(); }); };
  if (!blocking) return !at_work();
  poll_until([&](Seconds waited) { return !at_work() || waited > timeouts::kAbortCuda; });
  return true;
}

// Destroy reports a failure only if no earlier call has.
void destroy(tuttiComm& handle) {
  std::optional<Error> failure;
  if (!handle.inherited() && !handle.init_failure()) {
    const tuttiComm::Use communicator(&handle);
    try {
      if (communicator->watchdog().reported()) {
        communicator->leave(true);  // a call may have failed only because this rank had left
      } else {
        communicator->watchdog().release_streams();
        if (cuda::Engine* engine = communicator->engine()) engine->await_replays();
        communicator->end();
      }
    } catch (const Error& error) {
      failure = error;
    }
  }
  handle.close();
  if (failure) throw Error(*failure);
}

}  // namespace
}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiCommRevoke(tuttiComm_t comm, int revokeFlags) {
  return api::guarded(__func__, [&] { return api::revoke(api::required(comm, "comm"), revokeFlags); });
}

tuttiResult_t tuttiCommSetTimeout(tuttiComm_t comm, int timeoutMs) {
  return api::guarded(__func__, [&] {
    api::in_range(timeoutMs, "timeoutMs", 0);
    api::required(comm, "comm").inspect([&](tutti::Communicator& each) { each.set_timeout(timeoutMs); });
  });
}

tuttiResult_t tuttiCommFinalize(tuttiComm_t comm) {
  return api::guarded(__func__, [&] { return api::finalize(*tuttiComm::Use(comm)); });
}

tuttiResult_t tuttiCommDestroy(tuttiComm_t comm) {
  return api::guarded(__func__, [&] {
    if (comm) api::destroy(api::required(comm, "comm"));
  });
}

tuttiResult_t tuttiCommLeave(tuttiComm_t comm, int wait) {
  return api::guarded(__func__, [&] { tuttiComm::Use(comm)->leave(wait != 0); });
}

tuttiResult_t tuttiCommAbort(tuttiComm_t comm) {
  return api::guarded(__func__, [&] {
    if (comm) api::required(comm, "comm").close();
  });
}
