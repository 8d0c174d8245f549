#include "src/host/cpu_pressure.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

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

}  // namespace

CpuPressure cpu_pressure_for(int ranks, int cores) {
  // A short quota counts first, since yielding spends it just as spinning does.
  if (std::min(ranks, cores) > cpu_quota()) return CpuPressure::throttled;
  return ranks > cores ? CpuPressure::oversubscribed : CpuPressure::dedicated;
}

}  // namespace tutti::host
