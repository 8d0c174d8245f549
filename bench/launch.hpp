// Starts the processes of a job on this host, and sees to it that none outlives the job.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "src/bootstrap/launcher/job.hpp"
#include "tutti.h"

namespace tutti::bench {

// What a launcher tells a process: enough to form a communicator with the others.
struct Process {
  int index = 0;
  int count = 1;
  std::optional<tuttiUniqueId> id{};  // none under torchrun, mpirun or srun
};

// Runs body(index) in `count` forked processes and waits for them; the caller must have no other thread.
// The first failure ends them all and is thrown here. A signal that would have ended the caller does so
// once they are gone.
void fork_and_wait(int count, const std::function<void(int)>& body);

// Like fork_and_wait(), but gives the processes a unique id. If `cpus` has enough, each is pinned to its own.
void launch(int count, std::span<const int> cpus, const std::function<void(const Process&)>& body);

// The job that this process is a rank of, if a launcher started it. Throws if -n asked for another size.
std::optional<LaunchedJob> launched_job(std::optional<int> ranks);
// Runs the body in this process, as its rank of the job.
void take_part_in(const LaunchedJob& job, const std::function<void(const Process&)>& body);

}  // namespace tutti::bench
