#include "src/host/cpu_pressure.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <limits>
#include <utility>

namespace tutti::host {
namespace {

// The CPU quota in cores: the least that this process's cgroup (v1 or v2), or any above it, allows.
double cpu_quota() {
  double least = std::numeric_limits<double>::infinity();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":cpu,") == std::string::npos && line.find(":cpu:") == std::string::npos)
      continue;
    for (std::filesystem::path group = line.substr(line.find('/'));; group = group.parent_path()) {
      const std::string folder = (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu") + group.string();
      double quota = 0;
      double period = 0;
      std::ifstream(folder + "/cpu.max") >> quota >> period;
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
      if (quota > 0 && period > 0) least = std::min(least, quota / period);
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

std::atomic<int> crowded_communicators{0};  // orders nothing

// What a thread has learnt from its yields.
struct Yields {
  bool shares_core = false;
  int uncounted = 0;  // the yields since `switches` was read
  long switches = 0;
  std::chrono::steady_clock::time_point pays_again_at;
};
thread_local constinit Yields yields;

}  // namespace

bool shares_core() { return yields.shares_core; }

bool yielding_pays(std::chrono::steady_clock::time_point now) { return now >= yields.pays_again_at; }

void yield_and_learn() {
  constexpr std::chrono::microseconds kLongYield{500};
  const auto before = std::chrono::steady_clock::now();
  sched_yield();
  Yields& own = yields;
  if (std::chrono::steady_clock::now() - before > kLongYield) {
    own.pays_again_at = before + std::chrono::milliseconds(500);
    own.shares_core = false;
  }
  // Asking the kernel takes a system call, so a thread that yields all the time asks seldom.
  if (++own.uncounted < (own.shares_core ? 64 : 4)) return;
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  const long switches = usage.ru_nivcsw - std::exchange(own.switches, usage.ru_nivcsw);
  own.shares_core = 2 * switches > std::exchange(own.uncounted, 0) && yielding_pays(before);
}

Crowding::Crowding(int ranks, int cores) : outnumbers_cores_(ranks > cores) {
  // A short quota counts first, since yielding spends it just as spinning does.
  pressure_ = std::min(ranks, cores) > cpu_quota()             ? CpuPressure::throttled
              : outnumbers_cores_ || crowded_communicators > 0 ? CpuPressure::oversubscribed
                                                               : CpuPressure::dedicated;
  if (outnumbers_cores_) ++crowded_communicators;
}

Crowding::~Crowding() {
  if (outnumbers_cores_) --crowded_communicators;
}

}  // namespace tutti::host
