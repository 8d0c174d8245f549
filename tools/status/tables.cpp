#include "tools/status/tables.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "tutti/detail/os/directory.hpp"

namespace tutti::tools {
namespace {

struct Memory {
  std::optional<StatusTable> table;
  std::string problem;  // why it has no table
  std::set<int> pids;
};

// Returns what follows the key in /proc/PID/status, or nothing if the process has ended.
std::istringstream process_field(int pid, std::string_view key) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::istringstream(line.substr(key.size()));
  }
  return {};
}

std::optional<uid_t> effective_user(int pid) {
  uid_t real = 0;
  uid_t effective = 0;
  return process_field(pid, "Uid:") >> real >> effective ? std::optional(effective) : std::nullopt;
}

StatusTable read_table(const std::string& path) {
  Descriptor memory(checked(open(path.c_str(), O_RDWR | O_CLOEXEC), "open it"));
  const int version = StatusTable::library_version(memory);
  // Constructing a table of another version would fail its job.
  if (version != 0 && version != TUTTI_VERSION_CODE) {
    fail(tuttiInvalidUsage,
         "it has Tutti version {}, and this command has {}. Use the `tutti` of that version.", version,
         TUTTI_VERSION_CODE);
  }
  const off_t bytes = lseek(memory.get(), 0, SEEK_END);
  if (version != 0 && std::cmp_greater_equal(bytes, StatusTable::bytes(1))) {
    StatusTable table(shm::Segment(std::move(memory)), 0);
    if (table.ranks() > 0 && std::cmp_greater_equal(bytes, StatusTable::bytes(table.ranks()))) return table;
  }
  fail(tuttiInvalidUsage, "its status table is incomplete. Try again.");
}

void add_memories_of(int pid, std::map<ino_t, Memory>& memories) {
  const std::string folder = fmt::format("/proc/{}/fd/", pid);
  for (const std::string& number : names_in(folder)) {
    // The process may reuse the number at any time. O_PATH holds on to the file without opening it.
    const Descriptor held(open((folder + number).c_str(), O_PATH | O_CLOEXEC));
    const std::string path = fmt::format("/proc/self/fd/{}", held.get());
    std::error_code closed;
    if (std::filesystem::read_symlink(path, closed) !=
        fmt::format("/memfd:{} (deleted)", StatusTable::kFileName))
      continue;
    struct stat file {};
    checked(fstat(held.get(), &file), "identify shared memory");
    Memory& memory = memories[file.st_ino];
    memory.pids.insert(pid);
    try {
      if (!memory.table) memory.table = read_table(path);
    } catch (const Error& error) {
      memory.problem = error.what();
    }
  }
}

std::map<ino_t, Memory> own_users_memories() {
  std::map<ino_t, Memory> memories;
  for (const std::string& name : names_in("/proc")) {
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    const int pid = std::stoi(name);
    if (pid != getpid() && effective_user(pid) == geteuid()) add_memories_of(pid, memories);
  }
  return memories;
}

[[noreturn]] void refuse_process(int pid) {
  const std::optional<uid_t> user = effective_user(pid);
  if (!user)
    fail(tuttiInvalidArgument, "no process has pid {}. Run `tutti status` with no pid to see all.", pid);
  if (user != geteuid()) {
    fail(tuttiInvalidArgument, "pid {} belongs to another user (uid {}). Run `tutti status` as that user.",
         pid, *user);
  }
  if (names_in(fmt::format("/proc/{}/fd", pid)).empty()) {
    fail(tuttiInvalidArgument,
         "cannot list /proc/{}/fd: the process has ended, or may not be inspected. Give another rank's pid.",
         pid);
  }
  fail(tuttiInvalidArgument, "pid {} has no communicator. Give the pid of a rank, or none to see all.", pid);
}

// Two tables with one leader are of two jobs that were given the same id.
bool belongs_with(const StatusTable& table, const CommunicatorTables& others) {
  return std::ranges::all_of(others, [&](const HostTable& other) {
    return other.table.comm_hash() == table.comm_hash() && other.table.ranks() == table.ranks() &&
           other.table.leader() != table.leader();
  });
}

}  // namespace

FoundTables find_tables(const std::set<int>& pids) {
  const std::map<ino_t, Memory> memories = own_users_memories();
  for (const int pid : pids) {
    if (std::ranges::none_of(memories, [&](const auto& entry) { return entry.second.pids.contains(pid); }))
      refuse_process(pid);
  }
  const auto is_wanted = [&](const auto& held) {
    return pids.empty() || std::ranges::any_of(pids, [&](int pid) { return held.pids.contains(pid); });
  };
  FoundTables found;
  std::vector<CommunicatorTables>& all = found.communicators;
  for (const auto& [inode, memory] : memories) {
    if (memory.table) {
      const HostTable host{*memory.table, memory.pids};
      const auto known =
          std::ranges::find_if(all, [&](const auto& others) { return belongs_with(host.table, others); });
      (known == all.end() ? all.emplace_back() : *known).push_back(host);
    } else if (is_wanted(memory)) {
      found.skipped.push_back(
          fmt::format("skipped a communicator of pid {}: {}", *memory.pids.begin(), memory.problem));
    }
  }
  std::erase_if(all, [&](const CommunicatorTables& hosts) { return std::ranges::none_of(hosts, is_wanted); });
  return found;
}

bool is_stopped(int pid) {
  char state = 0;
  process_field(pid, "State:") >> state;
  return state == 'T' || state == 't';
}

}  // namespace tutti::tools
