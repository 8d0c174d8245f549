// A communicator of the C API, whose errors speak in PyTorch's terms.
#pragma once

#include <tutti.h>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

namespace tutti::pytorch {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;
using Seconds = std::chrono::duration<double>;

// No wait stays in C++ for longer, so that Python's signal handlers run.
inline constexpr Milliseconds kSlice{20};

// Runs Python's signal handlers, and throws what they raise. They may make calls, so no lock may be held.
void run_signal_handlers();
// PyTorch calls some of a backend's functions with Python's lock held. A callback may be waiting for it.
void without_python_lock(const std::function<void()>& body);
// Returns false if the limit comes before `done` holds.
bool poll(const std::function<bool()>& done, Seconds limit = Seconds::max());

// Notes that the program is getting a group's failure. Returns true if it has just had another.
bool note_failure_raised();

// PyTorch writes "none given" as 0 or as -1 ms.
inline Milliseconds given_or(Milliseconds timeout, Milliseconds otherwise) {
  return timeout > Milliseconds(0) ? timeout : otherwise;
}

// How errors name a group and its ranks.
class GroupLabel {
 public:
  GroupLabel(std::string name, std::vector<std::int64_t> global_ranks)
      : name_(std::move(name)), global_ranks_(std::move(global_ranks)) {}

  // PyTorch gives a group its description only after it has made the backend.
  void describe(const std::string& name, const std::string& description);
  [[nodiscard]] std::string title() const;
  [[nodiscard]] const std::vector<std::int64_t>& global_ranks() const { return global_ranks_; }
  // Rewrites a message of the library's with global ranks, and with advice that Python can follow.
  [[nodiscard]] std::string translate(const std::string& text) const;

 private:
  mutable std::mutex mutex_;
  std::string name_;
  std::string description_;
  const std::vector<std::int64_t> global_ranks_;
};

using Call = std::function<void(tuttiComm_t, tuttiStream_t)>;

class Communicator {
 public:
  // The ranks pass the id through the store. `device` may be TUTTI_NO_DEVICE.
  Communicator(std::shared_ptr<GroupLabel> label, c10d::Store& store, int rank, int device,
               Milliseconds timeout);
  // Shrinks the parent.
  Communicator(std::shared_ptr<GroupLabel> label, Communicator& parent, std::vector<int> excluded, int flags,
               Milliseconds timeout);
  Communicator(const Communicator&) = delete;
  ~Communicator() { abort(); }

  struct Launched {
    tuttiRequest_t request = nullptr;  // null if the calls have ended
    std::exception_ptr failure;
  };
  // Runs the calls as one group, and works on them for at most `budget`. Throws only for a bad argument.
  Launched launch(std::span<const Call> calls, tuttiStream_t stream, Seconds budget);

  // Returns the error that the calling thread has just had from the library.
  [[nodiscard]] std::exception_ptr last_error() const;
  // Throws for an error. Returns false if the call is still in progress.
  bool check(tuttiResult_t result) const;  // NOLINT(modernize-use-nodiscard)
  // Likewise, for the state of the communicator.
  bool check() const;  // NOLINT(modernize-use-nodiscard)
  // These are ranks of the group.
  [[nodiscard]] std::vector<int> failed_ranks() const;

  // A timeout of 0 is none.
  void set_timeout(Milliseconds timeout) const;
  struct Closed {
    tuttiResult_t result;
    std::exception_ptr failure;
  };
  // Waits until what was sent has arrived. A destroy would wait for calls in progress, so with any it only
  // leaves.
  [[nodiscard]] Closed close(bool is_idle) const;
  void abort() const { tuttiCommAbort(handle_); }
  [[nodiscard]] tuttiComm_t handle() const { return handle_; }
  [[nodiscard]] const GroupLabel& label() const { return *label_; }

 private:
  void make_and_share_id(c10d::Store& store, const std::string& key, tuttiConfig_t& config);
  [[nodiscard]] tuttiUniqueId await_id(c10d::Store& store, const std::string& key, int rank,
                                       Milliseconds timeout) const;
  void start_init(const tuttiUniqueId& id, int rank, tuttiConfig_t& config);

  const std::shared_ptr<GroupLabel> label_;
  tuttiComm_t handle_ = nullptr;
  std::mutex issuing_;  // one thread at a time may issue calls
};

}  // namespace tutti::pytorch
