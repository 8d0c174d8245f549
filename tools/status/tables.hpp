// Finds the status tables of this user's jobs, through the descriptors that their processes hold.
#pragma once

#include <set>

#include "src/health/status_table.hpp"

namespace tutti::tools {

struct HostTable {
  StatusTable table;
  std::set<int> pids;  // the processes that hold it
};

// A communicator has several tables on one machine if TUTTI_HOSTID divides the machine into hosts.
using CommunicatorTables = std::vector<HostTable>;

struct FoundTables {
  std::vector<CommunicatorTables> communicators;
  std::vector<std::string> skipped;  // a sentence for each table that cannot be read
};

// Finds the communicators of those processes, or all if none is given. Throws if one of them has none.
FoundTables find_tables(const std::set<int>& pids);

// True if a signal or a debugger has stopped the process.
bool is_stopped(int pid);

}  // namespace tutti::tools
