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
  std::vector<int> cpus;  // those allowed: one of each core, then their siblings
  int cores = 1;
  std::size_t free_bytes = 0;
  std::vector<Gpu> gpus;
  std::string why_no_gpu;
};

// A child process asks after the GPUs, so that this one can still fork ranks that use them.
Machine survey(bool with_gpus);

}  // namespace tutti::bench
