// One host's topology, transports, limits and settings.
#pragma once

#include <string>
#include <vector>

namespace tutti::tools::doctor {

struct HostFindings {
  std::string report;
  std::string summary;                // one line
  std::vector<std::string> problems;  // each with its remedy
};

// Examines this host for a job of that many ranks. Each transport is tried with data, in processes that this
// one forks.
HostFindings examine_host(int ranks);

}  // namespace tutti::tools::doctor
