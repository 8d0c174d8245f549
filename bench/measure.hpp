// Times and checks cells. It neither starts processes nor prints, so any launcher can run it.
#pragma once

#include <sched.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bench/job_comm.hpp"
#include "bench/plan.hpp"

namespace tutti::bench {

struct Placement {
  int pid = 0;
  int cpu = -1;  // -1 unless the rank is pinned to one CPU
  int gpu = TUTTI_NO_DEVICE;
  int host = 0;
  cpu_set_t allowed{};
};

// The ranks that this process drives: one, or all. Every process makes the same calls and gets the same
// answers.
class Meter {
 public:
  Meter(const Plan& plan, const Process& process);

  // Where each rank of the job runs.
  std::vector<Placement> placements();
  Result measure(const Cell& cell);

  // A further communicator for each local rank.
  std::vector<Communicator> connect(const std::string& algorithm);
  [[nodiscard]] Workspace& workspace() const { return *workspace_; }

 private:
  [[nodiscard]] int gpu_of(int local) const;

  const Plan& plan_;
  JobComm job_comm_;
  int local_ranks_;
  int first_rank_;
  std::unique_ptr<Workspace> workspace_;
  std::map<std::string, std::vector<Communicator>> communicators_;  // by algorithm, then by local rank
  std::uint64_t seed_ = 0;
};

}  // namespace tutti::bench
