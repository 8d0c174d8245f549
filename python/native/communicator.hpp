// A communicator whose waits release Python's lock and hear Ctrl-C.
#pragma once

#include <nanobind/nanobind.h>
#include <tutti.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <vector>

namespace tutti::python {

namespace nb = nanobind;

// Releases Python's lock for a scope.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
  std::vector<int> failed_ranks;
};

// Throws this thread's last error, if the result is one. Returns false if the call is still in progress.
bool check(tuttiResult_t result, tuttiComm_t comm = nullptr);

class Communicator {
 public:
  struct Options {
    std::optional<int> device;
    std::optional<double> timeout;
  };
  // `start` begins the init, split, shrink or grow. The handle stays null if that gives this rank no
  // communicator.
  using Start = std::function<tuttiResult_t(tuttiComm_t*, tuttiConfig_t*)>;
  Communicator(const Options& options, const Start& start, Communicator* parent = nullptr);
  Communicator(const Communicator&) = delete;
  ~Communicator();

  // Has `issue` make its calls as one group, and waits for those on host memory.
  template <typename Issue>
  void run(const Issue& issue) {
    const Busy busy(*this);
    tuttiRequest_t request = nullptr;
    tuttiResult_t result = tuttiSuccess;
    {
      const Unlocked unlocked;
      const std::lock_guard lock(issuing_);
      tuttiGroupStart();
      issue(handle_);  // the group's end repeats any error
      result = tuttiGroupEndAsync(&request, kSlice);
    }
    check(result, handle_);
    if (request) await(request);
  }

  void close();
  void abort();

  [[nodiscard]] tuttiComm_t handle() const { return handle_; }
  [[nodiscard]] std::vector<int> failed_ranks() const;
  int rank = 0;
  int size = 0;

 private:
  struct Busy {
    explicit Busy(Communicator& owner) : count(owner.calls_) {
      if (owner.has_ended_) throw nb::value_error("the communicator has been closed or aborted.");
      ++count;
    }
    Busy(const Busy&) = delete;
    ~Busy() { --count; }
    int& count;
  };

  // No wait stays in the library for more seconds, so that Python's signal handlers run.
  static constexpr double kSlice = 0.02;
  void await(tuttiRequest_t request);
  void await_init(Communicator* parent);
  // Returns false if it has ended already.
  bool begin_end();

  tuttiComm_t handle_ = nullptr;
  // Python's lock guards these three.
  int calls_ = 0;
  bool has_ended_ = false;
  std::vector<int> failed_at_end_;
  std::mutex issuing_;  // one thread at a time may issue calls
};

}  // namespace tutti::python
