// Benchmarks of each transport's link on its own, between two threads, and of init within a host.
#include <benchmark/benchmark.h>
#include <sys/wait.h>

#include <cstring>
#include <thread>
#include <vector>

#include "bench/micro/link_pair.hpp"

namespace tutti {
namespace {

struct End {
  Link& link;
  std::vector<std::byte> buffer;

  void send(bool last = false) {
    while (!link.reserve(buffer.size())) {
    }
    link.commit_from({.count = last ? 0 : buffer.size()}, buffer.data(), false);
    while (last && !link.flush()) {
    }
  }
  // Returns false after the last message.
  bool receive() {
    Message message;
    for (; !message.call; message = link.peek({})) link.flush();
    std::memcpy(buffer.data(), message.data, buffer.size());
    const bool more = message.call->count != 0;
    link.release();
    return more;
  }
};

void transfer(benchmark::State& state, std::string_view transport, bool replies) {
  const LinkPair pair(transport, shm::slot_bytes(2));
  End near{*pair.ends[0], std::vector<std::byte>(state.range())};
  const std::jthread other([&] {
    for (End far{*pair.ends[1], std::vector<std::byte>(state.range())}; far.receive();) {
      if (replies) far.send();
    }
  });
  for ([[maybe_unused]] auto iteration : state) {
    near.send();
    if (replies) near.receive();
  }
  near.send(true);
  state.SetBytesProcessed(state.iterations() * state.range() * (replies ? 2 : 1));
}
BENCHMARK_CAPTURE(transfer, shm_round_trip, "shm", true)->Range(8, 32 << 10)->UseRealTime();
BENCHMARK_CAPTURE(transfer, shm_stream, "shm", false)->Range(8, 32 << 10)->UseRealTime();
BENCHMARK_CAPTURE(transfer, tcp_round_trip, "tcp", true)->Range(8, 32 << 10)->UseRealTime();
BENCHMARK_CAPTURE(transfer, tcp_stream, "tcp", false)->Range(8, 32 << 10)->UseRealTime();

// Times from making the id, through fork, init, one all-reduce and destroy, to the last rank's exit.
void init_of_processes(benchmark::State& state) {
  const int ranks = static_cast<int>(state.range());
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  for ([[maybe_unused]] auto iteration : state) {
    tuttiUniqueId id;
    tuttiGetUniqueId(&id);
    for (int rank = 0; rank < ranks; ++rank) {
      if (checked(fork(), "start a rank") != 0) continue;
      tuttiComm_t comm = nullptr;
      int sum = 1;
      tuttiCommInitRank(&comm, ranks, id, rank);
      tuttiAllReduce(&sum, &sum, 1, tuttiInt, tuttiSum, comm, nullptr);
      _exit(tuttiCommDestroy(comm) == tuttiSuccess && sum == ranks ? 0 : 1);
    }
    for (int status = 0; wait(&status) > 0;) {
      if (status != 0) state.SkipWithError("a rank failed");
    }
  }
}
BENCHMARK(init_of_processes)->Arg(2)->Arg(8)->Arg(64)->UseRealTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tutti
