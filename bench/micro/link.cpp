// The shared-memory link on its own, between two threads; and the time that local ranks take to meet.
#include <benchmark/benchmark.h>
#include <sys/wait.h>

#include <cstring>
#include <thread>
#include <vector>

#include "transport/shm/transport.hpp"

namespace tutti {
namespace {

struct End {
  End(const shm::Segment& segment, std::span<Doorbell> doorbells, int rank, std::size_t bytes)
      : transport(shm::make_transport(segment, 0, doorbells, rank, 1)),
        sender(transport->sender_to(1 - rank, 0)),
        receiver(transport->receiver_from(1 - rank, 0)),
        buffer(bytes) {}

  void send(bool last = false) {
    std::byte* room = nullptr;
    while (!room) room = sender->reserve(buffer.size());
    std::memcpy(room, buffer.data(), buffer.size());
    sender->commit({.count = last ? 0 : buffer.size()});
  }
  // False after the last message.
  bool receive() {
    Message message;
    while (!message.call) message = receiver->peek();
    std::memcpy(buffer.data(), message.data, buffer.size());
    const bool more = message.call->count != 0;
    receiver->release();
    return more;
  }

  std::unique_ptr<Transport> transport;
  std::unique_ptr<Sender> sender;
  std::unique_ptr<Receiver> receiver;
  std::vector<std::byte> buffer;
};

void shm_link(benchmark::State& state, bool replies) {
  const shm::Segment segment(anonymous_memory(shm::region_bytes(2, 1)), "link benchmark");
  std::vector<Doorbell> doorbells(2);
  End near(segment, doorbells, 0, state.range());
  const std::jthread other([&] {
    End far(segment, doorbells, 1, state.range());
    while (far.receive()) {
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
BENCHMARK_CAPTURE(shm_link, round_trip, true)->Range(8, 32 << 10)->UseRealTime();
BENCHMARK_CAPTURE(shm_link, stream, false)->Range(8, 32 << 10)->UseRealTime();

// From making the id, through fork, init, one all-reduce and destroy, to the last rank's exit.
void init_of_processes(benchmark::State& state) {
  const int ranks = static_cast<int>(state.range());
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
