// What a launcher's variables tell a process about its job.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tutti::launcher {

struct Job {
  std::string launcher;  // as messages name it
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  int local_ranks = 1;  // an estimate, if the job spans hosts
  // These tell the job from others that run at the same time, as far as the launcher allows. Neither is
  // secret.
  std::string name{};
  std::optional<std::string> name_on_only_host{};  // empty unless all ranks are known to be on this host
  std::string first_host{};                        // rank 0's, if known
  std::optional<int> pmi{};                        // the descriptor of the launcher's PMI connection
};

// The innermost launcher's, or none. Throws for a bad value, naming the variable.
std::optional<Job> job_from_environment();

// "gpu[07-09,12],login1" gives "gpu07".
std::string first_of_host_list(std::string_view list);

}  // namespace tutti::launcher
