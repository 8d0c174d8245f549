// A program for launchers to start. It makes four communicators in three ways, and prints what each gathers.
#include <fmt/ranges.h>
#include <unistd.h>

#include <array>
#include <thread>
#include <vector>

#include "bench/api.hpp"

namespace {

using tutti::bench::check;

void report(tuttiComm_t comm, int number) {
  for (tuttiResult_t state = tuttiInProgress; state != tuttiSuccess; std::this_thread::yield()) {
    check(tuttiCommGetAsyncError(comm, &state));
    if (state != tuttiInProgress) check(state);
  }
  int rank = 0;
  int ranks = 0;
  check(tuttiCommUserRank(comm, &rank));
  check(tuttiCommCount(comm, &ranks));
  std::vector<int> all(ranks);
  const int mine = 10 * number + rank;
  tuttiResult_t state = tuttiAllGather(&mine, all.data(), 1, tuttiInt, comm, nullptr);
  while (state == tuttiInProgress) check(tuttiCommGetAsyncError(comm, &state));
  check(state);
  // One write, so that the ranks' lines do not mix.
  std::fputs(fmt::format("rank {} got {}\n", rank, fmt::join(all, " ")).c_str(), stdout);
  std::fflush(stdout);
}

// As MPICH 5 does at exit, if MPI_Init has been called.
void end_pmi() {
  const char* number = std::getenv("PMI_FD");
  const int fd = number ? std::stoi(number) : -1;
  constexpr std::string_view kRequest = "cmd=finalize\n";
  std::array<char, 64> reply{};
  if (write(fd, kRequest.data(), kRequest.size()) < 0 || read(fd, reply.data(), reply.size()) <= 0) _exit(3);
  close(fd);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1 && std::string_view(argv[1]) == "--beside-mpi") std::atexit(end_pmi);
  std::array<tuttiComm_t, 4> comms{};
  check(tuttiCommInitFromEnv(comms.data(), nullptr));
  check(tuttiGroupStart());
  check(tuttiCommInitFromEnv(&comms[1], nullptr));
  check(tuttiCommInitFromEnv(&comms[2], nullptr));
  check(tuttiGroupEnd());
  tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
  config.blocking = 0;
  if (const tuttiResult_t result = tuttiCommInitFromEnv(&comms[3], &config); result != tuttiInProgress)
    check(result);
  for (int number = 0; number < 4; ++number) report(comms.at(number), number + 1);
  for (tuttiComm_t comm : comms) tuttiCommDestroy(comm);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
