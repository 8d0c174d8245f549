#include "src/launcher/job.hpp"

#include <link.h>
#include <sys/socket.h>

#include <charconv>
#include <cstdlib>

#include "tutti/error.hpp"
#include "tutti/names.hpp"

namespace tutti::launcher {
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

Job numbered(const char* launcher, const char* rank, const char* ranks, const char* local_rank,
             const char* local_ranks) {
  Job job{.launcher = launcher, .ranks = number_of(ranks, 1, TUTTI_MAX_RANKS)};
  job.rank = number_of(rank, 0, job.ranks - 1);
  job.local_rank = number_of(local_rank, 0, job.ranks - 1, 0);
  job.local_ranks = number_of(local_ranks, 1, job.ranks, 1);
  return job;
}

// Hosts of one job may spell MASTER_ADDR differently, and count restarts differently.
Job of_torchrun() {
  const char* launcher = is_set("TORCHELASTIC_RUN_ID") ? "torchrun" : "RANK and WORLD_SIZE";
  Job job = numbered(launcher, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
  job.name = fmt::format("torchrun {} {}", text_of("TORCHELASTIC_RUN_ID"), text_of("MASTER_PORT"));
  job.first_host = text_of("MASTER_ADDR");
  // Whoever sets the variables by hand seldom sets the local ones.
  if (!is_set("LOCAL_WORLD_SIZE") &&
      (job.first_host == "localhost" || job.first_host == "::1" || job.first_host.starts_with("127."))) {
    job.local_ranks = job.ranks;
    job.local_rank = number_of("LOCAL_RANK", 0, job.ranks - 1, job.rank);
  }
  if (job.local_ranks == job.ranks && is_set("MASTER_PORT")) job.name_on_only_host = job.name;
  return job;
}

Job of_open_mpi() {
  Job job = numbered("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                     "OMPI_COMM_WORLD_LOCAL_SIZE");
  job.name = "open mpi " + text_of("PMIX_NAMESPACE");
  // Version 4 draws the namespace from 65,536, but no two servers have the same port.
  if (job.local_ranks == job.ranks) job.name_on_only_host = job.name + text_of("PMIX_SERVER_URI21");
  return job;
}

// Takes PMI_FD if it is still a socket, and gives the process at its other end.
std::optional<pid_t> find_pmi(Job& job) {
  const int fd = number_of("PMI_FD", -1, INT_MAX, -1);
  ucred server{};
  socklen_t length = sizeof server;
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &server, &length) != 0) return std::nullopt;
  job.pmi = fd;
  return server.pid;
}

// Hydra names no job, but starts a server for it on each host.
Job of_pmi() {
  if (!is_set("PMI_RANK"))
    fail(tuttiInvalidUsage, "mpirun has not given the number of ranks. Run it without -pmi-port.");
  Job job = numbered("MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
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

Job of_slurm() {
  Job job = numbered("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "");
  const int hosts = number_of("SLURM_STEP_NUM_NODES", 1, INT_MAX);
  job.local_ranks = (job.ranks - 1) / hosts + 1;
  job.name = fmt::format("slurm {}.{}", text_of("SLURM_JOB_ID"), text_of("SLURM_STEP_ID"));
  if (hosts == 1) job.name_on_only_host = job.name;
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

// srun may start mpirun's daemons, and either may start torchrun.
std::optional<Job> job_from_environment() {
  if (is_set("RANK") && is_set("WORLD_SIZE")) return of_torchrun();
  if (is_set("OMPI_COMM_WORLD_SIZE")) return of_open_mpi();
  if (is_set("MPI_LOCALNRANKS")) return of_pmi();
  if (is_slurm_task()) return of_slurm();
  if (is_set("PMI_RANK")) return of_pmi();
  return std::nullopt;
}

}  // namespace tutti::launcher
