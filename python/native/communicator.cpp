#include "communicator.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <string>
#include <thread>

namespace tutti::python {

std::vector<int> failed_ranks_of(tuttiComm_t comm) {
  std::vector<int> ranks(TUTTI_MAX_RANKS);
  int count = 0;
  ranks.resize(comm && tuttiCommGetFailedRanks(comm, ranks.data(), &count) == tuttiSuccess ? count : 0);
  return ranks;
}

bool check(tuttiResult_t result, tuttiComm_t comm) {
  if (result == tuttiSuccess || result == tuttiInProgress) return result == tuttiSuccess;
  std::string text = tuttiGetLastError(nullptr);
  // The name of the C function means nothing to a program in Python.
  if (text.starts_with("tutti")) text.erase(0, text.find(": ") + 2);
  if (result == tuttiInvalidArgument) throw nb::value_error(text.c_str());
  Failure failure(text);
  failure.failed_ranks = failed_ranks_of(comm);
  throw Failure(failure);
}

Communicator::Communicator(const Options& options, const Start& start, Communicator* parent) {
  tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
  config.blocking = 0;
  if (!parent) config.device = options.device.value_or(TUTTI_NO_DEVICE);
  if (options.timeout) {
    if (!(*options.timeout > 0))
      throw nb::value_error("timeout must be a positive number of seconds, or None.");
    const double milliseconds = std::ceil(*options.timeout * 1000);
    config.timeoutMs = milliseconds > INT_MAX ? 0 : static_cast<int>(milliseconds);
  }
  try {
    tuttiResult_t result = tuttiSuccess;
    {
      const nb::gil_scoped_release released;
      const std::lock_guard lock((parent ? parent : this)->issuing_);
      result = start(&handle_, &config);
    }
    check(result, parent ? parent->handle_ : nullptr);
    await_init(parent);
  } catch (...) {
    abort();
    throw;
  }
  if (!handle_) return;
  check(tuttiCommUserRank(handle_, &rank));
  check(tuttiCommCount(handle_, &size));
}

// A rank that a split leaves out has no new handle, and waits for its parent's part in it.
void Communicator::await_init(Communicator* parent) {
  tuttiComm_t old = parent ? parent->handle_ : nullptr;
  for (std::chrono::duration<double> pause(50e-6);; pause = std::min(pause * 1.2, decltype(pause)(kSlice))) {
    tuttiResult_t state = tuttiSuccess;
    check(tuttiCommGetAsyncError(handle_ ? handle_ : old, &state));
    if (check(state, old)) return;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const nb::gil_scoped_release released;
    std::this_thread::sleep_for(pause);
  }
}

// A destroy delivers what was sent, which an abort would drop. When Python ends, the library's own exit does
// that.
Communicator::~Communicator() {
  if (has_ended_ || !nb::is_alive()) return;
  const nb::gil_scoped_release released;
  if (tuttiCommDestroy(handle_) != tuttiSuccess)
    std::fprintf(stderr, "tutti: %s\n", tuttiGetLastError(nullptr));
}

void Communicator::await(tuttiRequest_t request) {
  const std::unique_ptr<tuttiRequest, decltype(&tuttiRequestFree)> owner(request, tuttiRequestFree);
  const auto wait = [&](double seconds) {
    const nb::gil_scoped_release released;
    return tuttiRequestWait(request, seconds);
  };
  while (PyErr_CheckSignals() == 0) {
    if (check(wait(kSlice), handle_)) return;
  }
  // The call must end before its arrays may be freed.
  const nb::python_error interruption;
  tuttiCommRevoke(handle_, TUTTI_REVOKE_DEFAULT);
  wait(-1);
  throw nb::python_error(interruption);
}

void Communicator::close() {
  if (std::exchange(has_ended_, true)) return;
  tuttiResult_t result = tuttiSuccess;
  {
    const nb::gil_scoped_release released;
    const std::lock_guard lock(issuing_);
    result = tuttiCommDestroy(handle_);
  }
  check(result);
}

void Communicator::abort() {
  has_ended_ = true;
  const nb::gil_scoped_release released;
  tuttiCommAbort(handle_);
}

}  // namespace tutti::python
