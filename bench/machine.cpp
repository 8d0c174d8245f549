#include "bench/machine.hpp"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "bench/launch.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::bench {
namespace {

// The rest of the first line that starts with `key`; empty if there is none.
std::string field(const std::string& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key))
      return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
  }
  return "";
}

void find_cpus(Machine& machine) {
  cpu_set_t allowed;
  checked(sched_getaffinity(0, sizeof allowed, &allowed), "read the allowed CPUs");
  std::set<std::string> cores;
  std::vector<int> siblings;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string core =
        field(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    (core.empty() || cores.insert(core).second ? machine.cpus : siblings).push_back(cpu);
  }
  machine.cores = static_cast<int>(machine.cpus.size());
  machine.cpus.insert(machine.cpus.end(), siblings.begin(), siblings.end());
}

std::size_t free_memory() {
  std::size_t least = SIZE_MAX;
  const auto limit = [&](const std::string& text, std::size_t unit) {
    const std::size_t number = std::strtoull(text.c_str(), nullptr, 10);
    if (number != 0) least = std::min(least, number * unit);
  };
  limit(field("/proc/meminfo", "MemAvailable"), 1024);
  limit(field("/sys/fs/cgroup/memory.max"), 1);  // a container's
  return least;
}

void find_gpus(Machine& machine) {
  struct Row {
    std::array<char, 256> name;
    std::size_t bytes;
  };
  using Table = std::array<Row, 256>;
  const Mapping shared = map_shared(anonymous_memory(sizeof(Table)), 0, sizeof(Table));
  Table& table = *reinterpret_cast<Table*>(shared.get());
  try {
    fork_and_wait(1, [&](int) {
      std::size_t rows = 0;
      for (const Gpu& gpu : list_gpus()) {
        Row& row = table.at(rows++);
        gpu.name.copy(row.name.data(), row.name.size() - 1);
        row.bytes = gpu.bytes;
      }
    });
  } catch (const Error& error) {
    machine.why_no_gpu = error.what();
  }
  for (const Row& row : table) {
    if (row.bytes != 0) machine.gpus.push_back({row.name.data(), row.bytes});
  }
}

}  // namespace

Machine survey(bool with_gpus) {
  Machine machine;
  utsname names{};
  checked(uname(&names), "read the host's name");
  machine.host = names.nodename;
  machine.system = fmt::format("{} {} {}", names.sysname, names.release, names.machine);
  machine.processor = field("/proc/cpuinfo", "model name");
  machine.free_bytes = free_memory();
  find_cpus(machine);
  if (with_gpus) find_gpus(machine);
  return machine;
}

}  // namespace tutti::bench
