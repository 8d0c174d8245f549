#include "communicator.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <future>
#include <string>
#include <thread>

namespace tutti::python {
namespace {

// The library's advice names things of the C API.
constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kRewordings{{
    {"call cudaSetDevice before init, or set config.device", "pass device= when making the communicator"},
    {"Put each send to itself and the matching receive in one group, on one kind of memory", "Use send_recv"},
    {"Use tuttiSend and tuttiRecv", "Leave it out"},
    {"config.device", "device"},
    {"TUTTI_NO_DEVICE", "None"},
    {"TUTTI_SPLIT_NOCOLOR", "None"},
    {"excludeRanksList", "excluded"},
    {"commId did not come from tuttiGetUniqueId", "id did not come from unique_id()"},
    {"tuttiCommGetUniqueId", "grow_id()"},
    {"tuttiCommGetFailedRanks", "failed_ranks"},
    {"tuttiCommAbort", "abort()"},
    {"sendbuff", "array"},
    {"recvbuff", "out"},
}};

std::vector<int> failed_ranks_of(tuttiComm_t comm) {
  std::vector<int> ranks(TUTTI_MAX_RANKS);
  int count = 0;
  ranks.resize(comm && tuttiCommGetFailedRanks(comm, ranks.data(), &count) == tuttiSuccess ? count : 0);
  return ranks;
}

}  // namespace

// When Python is ending, it ends a daemon thread that asks for the lock by unwinding its stack. That would
// abort the process here, so the thread sleeps instead.
Unlocked::~Unlocked() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    while (true) pause();
  }
}

bool check(tuttiResult_t result, tuttiComm_t comm) {
  if (result == tuttiSuccess || result == tuttiInProgress) return result == tuttiSuccess;
  std::string text = tuttiGetLastError(nullptr);
  // The name of the C function means nothing to a program in Python.
  if (text.starts_with("tutti")) text.erase(0, text.find(": ") + 2);
  for (const auto& [words, replacement] : kRewordings) {
    for (std::size_t at = 0; (at = text.find(words)) != std::string::npos;)
      text.replace(at, words.size(), replacement);
  }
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
    const Busy busy(parent ? *parent : *this);
    tuttiResult_t result = tuttiSuccess;
    {
      const Unlocked unlocked;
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
    if (PyErr_CheckSignals() != 0) {
      if (old) tuttiCommRevoke(old, TUTTI_REVOKE_DEFAULT);  // its part would otherwise go on
      throw nb::python_error();
    }
    const Unlocked unlocked;
    std::this_thread::sleep_for(pause);
  }
}

// A destroy delivers what was sent, which an abort would drop. When Python ends, the library's own exit does
// that.
Communicator::~Communicator() {
  if (has_ended_ || !nb::is_alive()) return;
  const nb::error_scope pending_error;
  try {
    close();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tutti: %s\n", error.what());
  }
}

void Communicator::await(tuttiRequest_t request) {
  const std::unique_ptr<tuttiRequest, decltype(&tuttiRequestFree)> owner(request, tuttiRequestFree);
  const auto wait = [&](double seconds) {
    const Unlocked unlocked;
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

std::vector<int> Communicator::failed_ranks() const {
  return has_ended_ ? failed_at_end_ : failed_ranks_of(handle_);
}

bool Communicator::begin_end() {
  failed_at_end_ = failed_ranks();
  return !std::exchange(has_ended_, true);
}

// A destroy would wait for other threads' calls, so with any this only leaves. Another thread makes that
// wait, so that this one can run the signal handlers.
void Communicator::close() {
  if (!begin_end() || !handle_) return;
  std::future<void> closed = std::async(std::launch::async, [this, is_idle = calls_ == 0] {
    const std::lock_guard lock(issuing_);
    check(is_idle ? tuttiCommDestroy(handle_) : tuttiCommLeave(handle_, 1));
  });
  const auto has_closed = [&] {
    const Unlocked unlocked;
    return closed.wait_for(std::chrono::duration<double>(kSlice)) == std::future_status::ready;
  };
  bool is_interrupted = false;
  while (!is_interrupted && !has_closed()) is_interrupted = PyErr_CheckSignals() != 0;
  abort();
  if (is_interrupted) throw nb::python_error();
  closed.get();
}

void Communicator::abort() {
  begin_end();
  const Unlocked unlocked;
  tuttiCommAbort(handle_);
}

}  // namespace tutti::python
