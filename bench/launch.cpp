#include "bench/launch.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <vector>

#include "bench/api.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::bench {
namespace {

// A failing child's error. The child writes it to shared memory, and the parent reads it once that child has
// ended.
struct ChildError {
  tuttiResult_t code;
  std::array<char, 4092> text;
};

// Holds back the signals that end a job, and SIGCHLD, so that they can be waited for.
class HeldSignals {
 public:
  HeldSignals() {
    sigemptyset(&held_);
    std::signal(SIGCHLD, SIG_DFL);  // if ignored, exit statuses would be lost
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction action {};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler != SIG_IGN) sigaddset(&held_, signal);
    }
    sigprocmask(SIG_BLOCK, &held_, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  ~HeldSignals() { release(); }

  void release() const { sigprocmask(SIG_SETMASK, &before_, nullptr); }
  [[nodiscard]] int next() const { return sigwaitinfo(&held_, nullptr); }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

struct Child {
  pid_t pid = 0;
  int status = 0;
  bool running = true;
  bool killed_here = false;
};

struct Children {
  std::vector<Child> all;

  ~Children() { end(); }

  // True if some children are running and none has failed.
  bool going_well() {
    for (Child& child : all) {
      if (child.running && waitpid(child.pid, &child.status, WNOHANG) == child.pid) child.running = false;
    }
    return std::ranges::any_of(all, &Child::running) && std::ranges::none_of(all, &Child::status);
  }

  void end() {
    for (Child& child : all) {
      if (child.running) child.killed_here = kill(child.pid, SIGKILL) == 0;
    }
    for (Child& child : all) {
      if (std::exchange(child.running, false)) waitpid(child.pid, &child.status, 0);
    }
  }
};

[[noreturn]] void live_as_child(pid_t parent, ChildError& child_errors, const std::function<void()>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  try {
    body();
  } catch (const std::exception& failure) {
    std::snprintf(child_errors.text.data(), child_errors.text.size(), "%s", failure.what());
    const auto* known = dynamic_cast<const Error*>(&failure);
    child_errors.code = known ? known->code() : tuttiSystemError;
    _exit(1);
  }
  std::exit(0);
}

// One failure makes the other processes fail too, so look for the cause before the effects.
void throw_first_cause(std::span<const Child> children, std::span<const ChildError> child_errors) {
  const auto who = [&](std::size_t index) {
    return children.size() == 1 ? std::string("the worker") : fmt::format("rank {}", index);
  };
  for (std::size_t index = 0; index < children.size(); ++index) {
    const Child& child = children[index];
    const int signal = WIFSIGNALED(child.status) ? WTERMSIG(child.status) : 0;
    if (signal == SIGPIPE) raise(SIGPIPE);  // the reader has gone, as with `| head`
    if (signal != 0 && !(signal == SIGKILL && child.killed_here))
      fail(tuttiSystemError, "{} (pid {}) died of signal {} ({})", who(index), child.pid, signal,
           strsignal(signal));
  }
  for (const bool remote : {false, true}) {
    for (const ChildError& said : child_errors) {
      if (said.code != tuttiSuccess && (said.code == tuttiRemoteError) == remote)
        throw Error(said.code, said.text.data());
    }
  }
  for (std::size_t index = 0; index < children.size(); ++index) {
    const Child& child = children[index];
    if (WIFEXITED(child.status) && child.status != 0)
      fail(tuttiSystemError, "{} (pid {}) exited with status {}", who(index), child.pid,
           WEXITSTATUS(child.status));
  }
}

void pin(int cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  checked(sched_setaffinity(0, sizeof only, &only), "pin a rank to its core");
}

void naming_rank(int rank, int ranks, const std::function<void()>& body) try {
  body();
} catch (const Error& error) {
  if (ranks == 1) throw;
  fail(error.code(), "rank {}: {}", rank, error.what());
}

}  // namespace

void fork_and_wait(int count, const std::function<void(int)>& body) {
  const std::size_t bytes = count * sizeof(ChildError);
  const Mapping shared = map_shared(anonymous_memory(bytes), 0, bytes);
  const std::span child_errors(reinterpret_cast<ChildError*>(shared.get()), count);
  const pid_t parent = getpid();
  std::fflush(nullptr);

  Children children;
  {
    const HeldSignals signals;
    for (int index = 0; index < count; ++index) {
      const pid_t pid = checked(fork(), "start a rank's process");
      if (pid == 0) {
        signals.release();
        live_as_child(parent, child_errors[index], [&] { body(index); });
      }
      children.all.push_back({pid});
    }
    while (children.going_well()) {
      const int signal = signals.next();
      if (signal <= 0 || signal == SIGCHLD) continue;
      raise(signal);  // held until the children are gone
      break;
    }
    children.end();
  }
  throw_first_cause(children.all, child_errors);
}

void launch(int count, std::span<const int> cpus, const std::function<void(const Process&)>& body) {
  // The first child makes the id, as that starts a thread, and leaves a copy in the pipe for each other.
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "create a pipe");
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  fork_and_wait(count, [&](int index) {
    if (std::ssize(cpus) >= count) pin(cpus[index]);
    naming_rank(index, count, [&] {
      tuttiUniqueId id{};
      if (index == 0) {
        check(tuttiGetUniqueId(&id));
        for (int other = 1; other < count; ++other)
          checked(write(writer.get(), &id, sizeof id), "pass on the id");
      } else {
        checked(read(reader.get(), &id, sizeof id), "read the id");
      }
      body({index, count, id});
    });
  });
}

std::optional<LaunchedJob> launched_job(std::optional<int> ranks) {
  std::optional<LaunchedJob> job = job_from_environment();
  if (job && ranks && *ranks != job->ranks) {
    fail(tuttiInvalidArgument, "-n is {}, but {} has started {} rank{}. Check the launcher's own options.",
         *ranks, job->launcher, job->ranks, job->ranks == 1 ? "" : "s");
  }
  return job;
}

void take_part_in(const LaunchedJob& job, const std::function<void(const Process&)>& body) {
  naming_rank(job.rank, job.ranks, [&] { body({job.rank, job.ranks}); });
}

}  // namespace tutti::bench
