// What this host offers a job.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "bench/workspace.hpp"

namespace tutti::bench {

struct Machine {
  std::string host;
  std::string system;
  std::string processor;
  std::vector<int> cpus;  // the allowed CPUs: one of each core, then their siblings
  int cores = 1;
  std::size_t free_bytes = 0;
  std::vector<Gpu> gpus;
  std::string why_no_gpu;
};

// Describes this host. A child process queries the GPUs, so that this one can still fork ranks that use them.
Machine survey(bool with_gpus);

}  // namespace tutti::bench
