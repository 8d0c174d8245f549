#include "src/bootstrap/launcher/job.hpp"

#include <fmt/ranges.h>
#include <link.h>
#include <sys/socket.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <vector>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti {
namespace {

std::string text_of(const char* variable) {
  const char* value = std::getenv(variable);
  return std::string(trimmed(value ? value : ""));
}

bool is_set(const char* variable) { return !text_of(variable).empty(); }

int number_of(const char* variable, int least, int most, std::optional<int> if_unset = std::nullopt) {
  const std::string text = text_of(variable);
  if (text.empty() && if_unset) return *if_unset;
  int number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *rest != '\0' || number < least || number > most)
    fail(tuttiInvalidArgument, "{} is \"{}\", but must be from {} to {}.", variable, text, least, most);
  return number;
}

// The number that the variable starts with, or -1. It may be another program's, so no value is an error.
int hint_in(const char* variable) {
  const std::string text = text_of(variable);
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

LaunchedJob numbered(const char* launcher, const char* rank, const char* ranks, const char* local_rank,
                     const char* local_ranks) {
  LaunchedJob job{.launcher = launcher, .ranks = number_of(ranks, 1, TUTTI_MAX_RANKS)};
  job.rank = number_of(rank, 0, job.ranks - 1);
  job.local_rank = number_of(local_rank, 0, job.ranks - 1, 0);
  job.local_ranks = number_of(local_ranks, 1, job.ranks, 1);
  job.on_one_host = job.local_ranks == job.ranks;
  return job;
}

bool has_rank_and_world_size() { return is_set("RANK") && is_set("WORLD_SIZE"); }
bool under_torchrun() { return is_set("TORCHELASTIC_RUN_ID") && has_rank_and_world_size(); }

bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

// Hosts of one job may spell MASTER_ADDR differently, and count restarts differently.
LaunchedJob of_torchrun() {
  LaunchedJob job = numbered(under_torchrun() ? "torchrun" : "RANK and WORLD_SIZE", "RANK", "WORLD_SIZE",
                             "LOCAL_RANK", "LOCAL_WORLD_SIZE");
  job.name = fmt::format("torchrun {} {}", text_of("TORCHELASTIC_RUN_ID"), text_of("MASTER_PORT"));
  job.first_host = text_of("MASTER_ADDR");
  // Whoever sets the variables by hand seldom sets the local ones.
  if (!is_set("LOCAL_WORLD_SIZE") && is_loopback(job.first_host)) {
    job.local_ranks = job.ranks;
    job.local_rank = number_of("LOCAL_RANK", 0, job.ranks - 1, job.rank);
  }
  if (job.local_ranks == job.ranks && is_set("MASTER_PORT")) job.name_on_only_host = job.name;
  return job;
}

LaunchedJob of_open_mpi() {
  LaunchedJob job = numbered("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                             "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
  job.name = "open mpi " + text_of("PMIX_NAMESPACE");
  // Version 4 draws the namespace from 65,536, but no two servers have the same port.
  if (job.local_ranks == job.ranks) job.name_on_only_host = job.name + text_of("PMIX_SERVER_URI21");
  return job;
}

// Takes PMI_FD if it is still a socket, and gives the process at its other end.
std::optional<pid_t> find_pmi(LaunchedJob& job) {
  const int fd = number_of("PMI_FD", -1, INT_MAX, -1);
  ucred server{};
  socklen_t length = sizeof server;
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &server, &length) != 0) return std::nullopt;
  job.pmi = fd;
  return server.pid;
}

// Hydra names no job, but starts a server for it on each host.
LaunchedJob of_pmi() {
  if (!is_set("PMI_RANK"))
    fail(tuttiInvalidUsage, "mpirun has not given the number of ranks. Run it without -pmi-port.");
  LaunchedJob job = numbered("MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
  const std::optional<pid_t> server = find_pmi(job);
  if (server && job.local_ranks == job.ranks) job.name_on_only_host = fmt::format("hydra {}", *server);
  return job;
}

// By the library's name, since Python loads it with its symbols hidden.
bool has_mpi() {
  const auto is_mpi = [](dl_phdr_info* library, std::size_t, void*) {
    return std::string_view(library->dlpi_name).find("/libmpi") == std::string_view::npos ? 0 : 1;
  };
  return dl_iterate_phdr(is_mpi, nullptr) != 0;
}

LaunchedJob of_slurm() {
  LaunchedJob job = numbered("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "");
  const int hosts = number_of("SLURM_STEP_NUM_NODES", 1, INT_MAX, job.ranks);
  job.local_ranks = (job.ranks - 1) / hosts + 1;
  job.name = fmt::format("slurm {}.{}", text_of("SLURM_JOB_ID"), text_of("SLURM_STEP_ID"));
  job.on_one_host = hosts == 1;
  if (job.on_one_host) job.name_on_only_host = job.name;
  job.first_host = first_of_host_list(text_of("SLURM_STEP_NODELIST"));
  // Slurm answers only a task's first greeting, so the connection cannot be shared with MPI.
  if (!has_mpi()) find_pmi(job);
  return job;
}

// A batch script has SLURM_PROCID too, and the shell of `srun --pty` or salloc is a step of one task.
bool is_slurm_task() {
  return is_set("SLURM_STEP_NUM_TASKS") &&
         !(is_set("SLURM_PTY_PORT") && text_of("SLURM_STEP_NUM_TASKS") == "1");
}

bool under_mpirun() { return is_set("OMPI_COMM_WORLD_SIZE") || is_set("MPI_LOCALNRANKS"); }

// srun may start mpirun's daemons, so mpirun is the inner one.
std::optional<LaunchedJob> of_mpirun_or_srun() {
  if (is_set("OMPI_COMM_WORLD_SIZE")) return of_open_mpi();
  if (is_set("MPI_LOCALNRANKS")) return of_pmi();
  if (is_slurm_task() && (hint_in("SLURM_STEP_NUM_TASKS") != 1 || hint_in("PMI_SIZE") <= 1))
    return of_slurm();
  if (is_set("PMI_RANK")) return of_pmi();
  return std::nullopt;
}

// The size of the job that of_mpirun_or_srun would give, or -1.
int ranks_of_mpirun_or_srun() {
  if (is_set("OMPI_COMM_WORLD_SIZE")) return hint_in("OMPI_COMM_WORLD_SIZE");
  if (!under_mpirun() && hint_in("SLURM_STEP_NUM_TASKS") > 1) return hint_in("SLURM_STEP_NUM_TASKS");
  return is_set("PMI_RANK") ? hint_in("PMI_SIZE") : -1;
}

bool world_size_is_slurms() {
  return hint_in("WORLD_SIZE") == hint_in("SLURM_STEP_NUM_TASKS") &&
         hint_in("RANK") == hint_in("SLURM_PROCID");
}

// RANK and WORLD_SIZE come either from a launcher that mpirun or srun has started, or from a container or a
// pod in which mpirun or srun runs. True if they may be of the second kind, or describe the very same job.
bool rank_and_world_size_yield() {
  const int launched = ranks_of_mpirun_or_srun();
  const int world = hint_in("WORLD_SIZE");
  if (under_torchrun()) return false;
  // With -pmi-port, mpirun does not say how many ranks it has started.
  if (world == 1) return launched > 1 || (under_mpirun() && launched < 0);
  // Containers and pods are not told LOCAL_WORLD_SIZE.
  if (launched <= 1 || is_set("LOCAL_WORLD_SIZE")) return false;
  return world == launched || (under_mpirun() && (world < launched || world_size_is_slurms()));
}

// A script may be dividing mpirun's ranks into several jobs, or mpirun may have inherited a pod's variables.
void check_world_size_is_not_a_part_of(const LaunchedJob& job) {
  const int world = hint_in("WORLD_SIZE");
  if (!has_rank_and_world_size() || world <= 1 || world >= job.ranks || world_size_is_slurms()) return;
  fail(
      tuttiInvalidUsage,
      "init: WORLD_SIZE is {0}, but {1} has started {2} ranks, so it is unclear which ranks belong together. "
      "For one job of all {2}, unset RANK and WORLD_SIZE. For jobs of {0}, set LOCAL_WORLD_SIZE to the "
      "number of ranks that each job has on this host.",
      world, job.launcher, job.ranks);
}

// The variables do not show which of two launchers has started the other.
void check_no_other_launcher_has_more_ranks(const LaunchedJob& job) {
  std::vector<const char*> sizes{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS",
                                 "SLURM_STEP_NUM_TASKS"};
  std::erase_if(sizes, [](const char* size) { return hint_in(size) <= 1; });
  if (sizes.empty() || job.launcher.empty()) return;
  fail(tuttiInvalidUsage,
       "init: {} is {}, but this process is the only rank started by {}. To join the larger job, {}. To run "
       "this process alone, unset {}.",
       sizes.front(), text_of(sizes.front()), job.launcher,
       has_rank_and_world_size() ? "unset RANK and WORLD_SIZE" : "start it with that job's launcher only",
       fmt::join(sizes, " and "));
}

struct Hint {
  const char* rank;
  const char* ranks = "";
};
constexpr auto kHints = std::to_array<Hint>({{"RANK", "WORLD_SIZE"},
                                             {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                             {"PMI_RANK", "PMI_SIZE"},
                                             {"PMI_ID", "PMI_SIZE"},
                                             {"PMIX_RANK"},
                                             {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
                                             {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
                                             {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
                                             {"HOROVOD_RANK", "HOROVOD_SIZE"},
                                             {"PALS_RANKID"},
                                             {"ALPS_APP_PE"}});

// The name of a variable that speaks of other ranks, or null.
const char* sign_of_other_ranks() {
  if (under_torchrun() || under_mpirun()) return nullptr;
  // Open MPI sets PMIX_RANK in a program that has called MPI_Init with no launcher.
  const bool said_to_be_alone = hint_in("SLURM_STEP_NUM_TASKS") == 1 || hint_in("PMI_SIZE") == 1 ||
                                text_of("OMPI_MCA_ess") == "singleton";
  for (const auto& [rank, ranks] : kHints) {
    if (hint_in(ranks) > 1) return ranks;
    // With no size, rank 0 may be the first of many.
    if (hint_in(rank) > 0 || (hint_in(rank) == 0 && !is_set(ranks) && !said_to_be_alone)) return rank;
  }
  if (hint_in("SLURM_PROCID") > 0) return "SLURM_PROCID";
  // A container may be given only some of a task's variables. A batch script has a job's id and no step's.
  const bool in_batch_script = is_set("SLURM_JOB_ID") && hint_in("SLURM_STEP_ID") < 0;
  if (is_set("SLURM_PROCID") && hint_in("SLURM_NTASKS") > 1 && !said_to_be_alone && !in_batch_script)
    return "SLURM_NTASKS";
  // These do not come from a launcher that starts processes, so RANK and WORLD_SIZE override them.
  if (has_rank_and_world_size()) return nullptr;
  if (hint_in("LOCAL_WORLD_SIZE") > 1) return "LOCAL_WORLD_SIZE";
  if (hint_in("AWS_BATCH_JOB_NUM_NODES") > 1) return "AWS_BATCH_JOB_NUM_NODES";
  return hint_in("JOB_COMPLETION_INDEX") >= 0 ? "JOB_COMPLETION_INDEX" : nullptr;
}

}  // namespace

std::string first_of_host_list(std::string_view list) {
  std::string host;
  bool in_brackets = false;
  bool past_first = false;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      in_brackets = letter == '[';
      past_first = false;
    } else if (in_brackets && (letter == ',' || letter == '-')) {
      past_first = true;
    } else if (letter == ',') {
      break;
    } else if (!past_first) {
      host += letter;
    }
  }
  return host;
}

bool has_torch_store() { return is_set("MASTER_ADDR"); }

std::optional<LaunchedJob> job_from_environment() {
  if (!has_rank_and_world_size()) return of_mpirun_or_srun();
  if (!rank_and_world_size_yield()) return of_torchrun();
  std::optional<LaunchedJob> job = of_mpirun_or_srun();
  if (!job || job->ranks != hint_in("WORLD_SIZE")) return job;
  // The variables describe the same job. A script under srun may number its ranks in another order.
  if (!under_mpirun()) job->rank = number_of("RANK", 0, job->ranks - 1);
  job->name += fmt::format(" {} {}", text_of("MASTER_PORT"), job->name_on_only_host.value_or(""));
  if (const std::string master = text_of("MASTER_ADDR");
      !master.empty() && (job->first_host.empty() || !is_loopback(master)))
    job->first_host = master;
  return job;
}

void check_environment_agrees_with(const LaunchedJob& job) {
  if (job.ranks > 1) return check_world_size_is_not_a_part_of(job);
  check_no_other_launcher_has_more_ranks(job);
  const char* variable = sign_of_other_ranks();
  if (!variable) return;
  fail(tuttiInvalidUsage,
       "init: {0} is {1}, so this process seems to be part of a larger job, but its rank and the number of "
       "ranks are not both known. Set RANK and WORLD_SIZE to those in every process. To run this process "
       "alone, unset {0}.",
       variable, text_of(variable));
}

}  // namespace tutti
