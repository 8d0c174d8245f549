// Forked processes, and memory that they share. Fork only from a process that has no other thread.
#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <functional>
#include <optional>
#include <thread>

#include "tutti/detail/core/error.hpp"

namespace tutti::faults {

using Clock = std::chrono::steady_clock;  // the same in all processes
using Seconds = std::chrono::duration<double>;
using namespace std::chrono_literals;

// It never outlives this object, or this process.
class Child {
 public:
  explicit Child(const std::function<int()>& body) {
    std::fflush(nullptr);
    pid_ = checked(fork(), "fork");
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int code = 1;
    try {
      code = body();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
    }
    std::fflush(nullptr);
    _exit(code);
  }
  Child(const Child&) = delete;
  ~Child() {
    signal(SIGKILL);
    wait();
  }

  [[nodiscard]] pid_t pid() const { return pid_; }
  void signal(int number) const {
    if (!end_) kill(pid_, number);
  }
  // Both give its exit code, or minus the signal that killed it.
  int wait() { return reap(0).value_or(1); }
  std::optional<int> end() { return reap(WNOHANG); }

 private:
  std::optional<int> reap(int flags) {
    if (int status = 0; !end_ && TEMP_FAILURE_RETRY(waitpid(pid_, &status, flags)) == pid_)
      end_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    return end_;
  }

  pid_t pid_;
  std::optional<int> end_;
};

template <typename Record>
class Shared {
 public:
  Shared() {
    void* memory = mmap(nullptr, sizeof(Record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    checked(memory == MAP_FAILED ? -1 : 0, "map memory");
    record_ = new (memory) Record{};
  }
  Shared(const Shared&) = delete;
  ~Shared() { munmap(record_, sizeof(Record)); }
  Record* operator->() const { return record_; }
  Record& operator*() const { return *record_; }

 private:
  Record* record_;
};

// Polls for up to a minute.
inline bool eventually(const std::function<bool()>& holds) {
  const Clock::time_point start = Clock::now();
  while (!holds()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > 1min) return false;
    std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 8, 500us, 50ms));
  }
  return true;
}

inline void require(tuttiResult_t result) {
  if (result != tuttiSuccess) throw Error(result, tuttiGetLastError(nullptr));
}

// An id starts a thread, so it is made after the ranks have been forked.
class SharedId {
 public:
  void make() const {
    require(tuttiGetUniqueId(&slot_->id));
    slot_->made = true;
  }
  [[nodiscard]] tuttiUniqueId get() const {
    if (!eventually([&] { return slot_->made.load(); })) fail(tuttiInternalError, "nobody made the id");
    return slot_->id;
  }

 private:
  struct Slot {
    tuttiUniqueId id;
    std::atomic<bool> made;  // publishes it
  };
  Shared<Slot> slot_;
};

}  // namespace tutti::faults
