// The one wait loop of the host path.
#pragma once

#include <span>

#include "src/communicator/communicator.hpp"

namespace tutti {

struct Job {
  Communicator* communicator = nullptr;
  host::Task task{};
};

// Advances the jobs together until all are done. An error fails every communicator whose job it cuts short.
void finish(std::span<Job> jobs);

}  // namespace tutti
