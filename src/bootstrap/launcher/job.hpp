// What a launcher's variables tell a process about its job.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tutti {

struct LaunchedJob {
  std::string launcher;  // as messages name it
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  int local_ranks = 1;       // an estimate, if the job spans hosts
  bool on_one_host = false;  // true only if the launcher says so
  // These tell the job from others that run at the same time, as far as the launcher allows. Neither is
  // secret.
  std::string name{};
  // Set if all ranks seem to be on this host, which a loopback MASTER_ADDR suggests but does not prove.
  std::optional<std::string> name_on_only_host{};
  std::string first_host{};  // rank 0's, if known
  std::optional<int> pmi{};  // the descriptor of the launcher's PMI connection
};

// The innermost launcher's, or none. Throws for a bad value, naming the variable.
std::optional<LaunchedJob> job_from_environment();

// Throws, with the remedy, if some variable speaks of other ranks than the job's, so that joining it would be
// a guess. A process with no launcher passes a default job.
void check_environment_agrees_with(const LaunchedJob& job);

// True if the environment names a PyTorch store, which anyone who can reach it may read and write.
bool has_torch_store();

// "gpu[07-09,12],login1" gives "gpu07".
std::string first_of_host_list(std::string_view list);

}  // namespace tutti
