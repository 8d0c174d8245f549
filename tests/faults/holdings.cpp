#include "tests/faults/holdings.hpp"

#include <filesystem>
#include <fstream>
#include <vector>

#include "tests/faults/child.hpp"

namespace tutti::faults {
namespace {

int entries_in(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

std::vector<std::string> shared_mapping_lines() {
  std::vector<std::string> lines;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s ") != std::string::npos) lines.push_back(line);
  }
  return lines;
}

}  // namespace

Holdings Holdings::now() {
#ifdef __SANITIZE_THREAD__
  std::jthread([] {}).join();  // it starts a thread of its own with the program's first
#endif
  return {entries_in("/proc/self/fd"), entries_in("/proc/self/task"),
          static_cast<int>(shared_mapping_lines().size())};
}

std::string Holdings::leaks() const {
  Holdings later;
  const auto no_more = [&] {
    later = now();
    return later.descriptors <= descriptors && later.threads <= threads &&
           later.shared_mappings <= shared_mappings;
  };
  if (eventually(no_more)) return "";
  return fmt::format("{} descriptors, {} threads and {} shared mappings are left behind",
                     later.descriptors - descriptors, later.threads - threads,
                     later.shared_mappings - shared_mappings);
}

std::string named_memory() {
  std::vector<std::string> names = shared_mapping_lines();
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    names.push_back(std::filesystem::read_symlink(entry, closed));
  }
  for (const std::string& name : names) {
    if (name.find("/dev/shm/") != std::string::npos || name.find("/SYSV") != std::string::npos) return name;
  }
  return "";
}

}  // namespace tutti::faults
