// Checks the simulator against real calls between network namespaces with shaped links. Needs root and
// iproute2.
#include <sys/wait.h>

#include <chrono>
#include <deque>

#include "bench/micro/pretend_host.hpp"
#include "tools/simulate/simulator/predictor.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {
namespace {

constexpr std::size_t kBytes = 3 << 19;
constexpr int kTrials = 3;  // after one that opens the links
constexpr int kMostRanks = 8;
constexpr const char* kShaping = "root tbf rate 100mbit burst 32kb limit 8mb";
// Slow links and jumbo frames, so that a few cores keep up with all hosts. A frame of 9,014 bytes has 8,948
// of data.
constexpr Link kShapedLink{50e-6, 1 / (100e6 / 8 * 8948 / 9014), {}};
constexpr Link kSharedMemory{1e-6, 1 / 5e9, {}};

// Hosts on one switch. Each cable is shaped both ways.
class Rack {
 public:
  explicit Rack(int size) : hosts(size) {
    switch_.run("ip link add name bridge0 type bridge && ip link set dev bridge0 up");
    for (int index = 0; index < size; ++index) {
      const std::string cable = fmt::format("eth{}", index);
      hosts[index].plug(switch_, cable, fmt::format("10.0.0.{}/24", index + 1), "");
      const std::string shape =
          fmt::format("ip link set dev {0} mtu 9000 && tc qdisc add dev {0} {1}", cable, kShaping);
      hosts[index].run(shape);
      switch_.run(fmt::format("{} && ip link set dev {} master bridge0", shape, cable));
    }
  }

  std::deque<PretendHost> hosts;

 private:
  PretendHost switch_;
};

void succeed(tuttiResult_t result) {
  if (result != tuttiSuccess) fail(result, "{}", tuttiGetLastError(nullptr));
}

tuttiResult_t call(Kind kind, const float* in, float* out, int ranks, tuttiComm_t comm) {
  const std::size_t all = kBytes / sizeof(float);
  const std::size_t share = all / ranks;
  switch (kind) {
    case Kind::broadcast:
      return tuttiBroadcast(in, out, all, tuttiFloat, 0, comm, nullptr);
    case Kind::scatter:
      return tuttiScatter(in, out, share, tuttiFloat, 0, comm, nullptr);
    case Kind::gather:
      return tuttiGather(in, out, share, tuttiFloat, 0, comm, nullptr);
    case Kind::reduce:
      return tuttiReduce(in, out, all, tuttiFloat, tuttiSum, 0, comm, nullptr);
    case Kind::all_gather:
      return tuttiAllGather(in, out, share, tuttiFloat, comm, nullptr);
    case Kind::all_reduce:
      return tuttiAllReduce(in, out, all, tuttiFloat, tuttiSum, comm, nullptr);
    case Kind::reduce_scatter:
      return tuttiReduceScatter(in, out, share, tuttiFloat, tuttiSum, comm, nullptr);
    default:
      return tuttiAlltoAll(in, out, share, tuttiFloat, comm, nullptr);
  }
}

double clock_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The ranks' start and end times, by trial and rank.
struct Timings {
  std::array<std::array<double, kMostRanks>, kTrials + 1> starts;
  std::array<std::array<double, kMostRanks>, kTrials + 1> ends;
};

void play_rank(Kind kind, const tuttiUniqueId& id, int ranks, int rank, Timings& timings) {
  tuttiComm_t comm = nullptr;
  succeed(tuttiCommInitRank(&comm, ranks, id, rank));
  const std::vector<float> in(kBytes / sizeof(float), 1);
  std::vector<float> out(in.size());
  const auto meet = [&] {
    int nothing = 0;
    succeed(tuttiAllReduce(&nothing, &nothing, 1, tuttiInt, tuttiSum, comm, nullptr));
  };
  for (int trial = 0; trial <= kTrials; ++trial) {
    meet();
    timings.starts.at(trial).at(rank) = clock_seconds();
    succeed(call(kind, in.data(), out.data(), ranks, comm));
    timings.ends.at(trial).at(rank) = clock_seconds();
  }
  meet();  // so that no rank spends the cores on leaving while others are timed
  succeed(tuttiCommDestroy(comm));
}

// The median trial, from the first rank's start to the last one's end.
double measured_seconds(const Algorithm& algorithm, const Cluster& cluster, const Rack& rack) {
  setenv("TUTTI_ALGO", fmt::format("{}:{}", name_of(algorithm.collective), algorithm.name).c_str(), 1);
  const Mapping shared = map_shared(anonymous_memory(sizeof(Timings)), 0, sizeof(Timings));
  Timings& timings = *reinterpret_cast<Timings*>(shared.get());
  tuttiUniqueId id;
  rack.hosts[0].inside([&] { succeed(tuttiGetUniqueId(&id)); });
  for (int rank = 0; rank < cluster.ranks; ++rank) {
    if (checked(fork(), "start a rank") != 0) continue;
    try {
      rack.hosts[cluster.host_of(rank)].enter();
      play_rank(algorithm.collective, id, cluster.ranks, rank, timings);
      _exit(0);
    } catch (const Error& error) {
      fmt::print(stderr, "rank {}: {}\n", rank, error.what());
      _exit(1);
    }
  }
  int failure = 0;
  for (int status = 0; wait(&status) > 0;) failure = std::max(failure, status);
  if (failure != 0) fail(tuttiRemoteError, "a rank ended with wait status {}", failure);
  std::vector<double> trials;
  for (int trial = 1; trial <= kTrials; ++trial) {
    trials.push_back(std::ranges::max(timings.ends.at(trial)) -
                     std::ranges::min(std::span(timings.starts.at(trial)).first(cluster.ranks)));
  }
  std::ranges::sort(trials);
  return trials[kTrials / 2];
}

void compare_on(const Cluster& cluster) {
  const Rack rack(cluster.hosts());
  const bool flat = cluster.ranks_per_host == 1;
  for (const Algorithm& algorithm : all_algorithms()) {
    const bool wanted =
        flat ? algorithm.is("ring") || algorithm.is("tree") : algorithm.collective == Kind::all_reduce;
    if (!wanted) continue;
    const double simulated =
        Predictor(algorithm, cluster, cluster.layout()).step_by_step(kBytes, library_slot_bytes(cluster));
    const double measured = measured_seconds(algorithm, cluster, rack);
    fmt::print("| {} × {} | `{}` | {} | {:.1f} | {:.1f} | {:+.0f}% |\n", cluster.hosts(),
               cluster.ranks_per_host, name_of(algorithm.collective), algorithm.name, simulated * 1e3,
               measured * 1e3, 100 * (simulated / measured - 1));
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace tutti::tools

int main() try {
  using namespace tutti::tools;
  unsetenv("TUTTI_SOCKET_IFNAME");
  setenv("TUTTI_TIMEOUT", "10", 1);
  fmt::print(
      "| Hosts × ranks | Collective | Algorithm | Simulated, ms | Measured, ms | Error "
      "|\n|---|---|---|---|---|---|\n");
  compare_on({6, 1, kSharedMemory, kShapedLink});
  compare_on({6, 2, kSharedMemory, kShapedLink});
} catch (const std::exception& error) {
  std::fprintf(stderr, "shaped_links: %s\n", error.what());
  return 1;
}
