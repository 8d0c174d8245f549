// Between hosts: an all-reduce over shaped or delayed links, which needs root; many ranks starting up over
// TCP; and the cost of idle communicators.
#include <benchmark/benchmark.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "bench/micro/delayed_network.hpp"

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void must(tuttiResult_t result) {
  if (result != tuttiSuccess) fail(result, "{}", tuttiGetLastError(nullptr));
}

struct Figures {
  double seconds = 0;
  double share_of_core = 0;
  double memory_bytes = 0;
  double threads = 0;
};

// Runs each rank in a process, and returns the greatest of each figure.
Figures worst_of_ranks(int ranks, const std::function<Figures(int rank)>& body) {
  const std::size_t bytes = ranks * sizeof(Figures);
  const Mapping shared = map_shared(anonymous_memory(bytes), 0, bytes);
  const std::span all(reinterpret_cast<Figures*>(shared.get()), ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    if (checked(fork(), "start a rank") != 0) continue;
    try {
      all[rank] = body(rank);
      _exit(0);
    } catch (const Error& error) {
      fmt::print(stderr, "rank {}: {}\n", rank, error.what());
      _exit(1);
    }
  }
  int failures = 0;
  for (int status = 0; wait(&status) > 0;) failures += status != 0 ? 1 : 0;
  if (failures > 0) fail(tuttiRemoteError, "{} ranks failed", failures);
  const auto worst = [&](double Figures::*figure) { return std::ranges::max(all, {}, figure).*figure; };
  return {worst(&Figures::seconds), worst(&Figures::share_of_core), worst(&Figures::memory_bytes),
          worst(&Figures::threads)};
}

// Sums a buffer of ones, checks the result, and returns the seconds that the call took.
double sum_ones(tuttiComm_t comm, std::size_t count) {
  int ranks = 0;
  must(tuttiCommCount(comm, &ranks));
  std::vector<float> data(count, 1);
  int together = 0;
  must(tuttiAllReduce(&together, &together, 1, tuttiInt, tuttiSum, comm, nullptr));
  const Clock::time_point start = Clock::now();
  must(tuttiAllReduce(data.data(), data.data(), count, tuttiFloat, tuttiSum, comm, nullptr));
  const double seconds = seconds_since(start);
  if (std::ranges::count(data, ranks) != std::ssize(data)) fail(tuttiInternalError, "a wrong sum");
  return seconds;
}

// 2 hosts of 2 ranks. At best each byte crosses once each way, at the line's full rate.
void all_reduce_at_one_gigabit(benchmark::State& state, const char* algorithm) {
  constexpr std::size_t kBytes = 64 << 20;
  constexpr double kLineBytesPerSecond = 125e6;
  if (geteuid() != 0) return state.SkipWithError("needs root");
  unsetenv("TUTTI_SOCKET_IFNAME");
  setenv("TUTTI_ALGO", algorithm, 1);
  const std::array<PretendHost, 2> hosts;
  hosts[0].plug(hosts[1], "eth0", "10.0.0.1/24", "10.0.0.2/24");
  for (const PretendHost& host : hosts)
    host.run("tc qdisc add dev eth0 root tbf rate 1gbit burst 256kb latency 20ms");
  double seconds = 0;
  for ([[maybe_unused]] auto iteration : state) {
    tuttiUniqueId id;
    hosts[0].inside([&] { must(tuttiGetUniqueId(&id)); });
    const Figures figures = worst_of_ranks(4, [&](int rank) {
      hosts.at(rank / 2).enter();
      tuttiComm_t comm = nullptr;
      must(tuttiCommInitRank(&comm, 4, id, rank));
      const Figures own{sum_ones(comm, kBytes / sizeof(float))};
      must(tuttiCommDestroy(comm));
      return own;
    });
    state.SetIterationTime(figures.seconds);
    seconds += figures.seconds;
  }
  const auto reduced = static_cast<double>(kBytes * state.iterations());
  state.counters["share_of_line"] = reduced / seconds / kLineBytesPerSecond;
  state.counters["crossings_out"] = static_cast<double>(hosts[0].bytes_sent("eth0")) / reduced;
  state.counters["crossings_back"] = static_cast<double>(hosts[1].bytes_sent("eth0")) / reduced;
  unsetenv("TUTTI_ALGO");
}
BENCHMARK_CAPTURE(all_reduce_at_one_gigabit, automatic, "auto")
    ->UseManualTime()
    ->Iterations(5)
    ->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(all_reduce_at_one_gigabit, ring, "ring")
    ->UseManualTime()
    ->Iterations(5)
    ->Unit(benchmark::kMillisecond);

// The arguments are the hosts, the ranks on each, the bytes, and each link's rate in Mbit/s or 0. A packet
// takes 2 ms from one host to another. A figure is the slowest rank's median of calls that follow one
// another.
void all_reduce_with_delay(benchmark::State& state, const char* algorithm) {
  constexpr std::chrono::duration<double> kDelay{0.002};
  if (geteuid() != 0) return state.SkipWithError("needs root");
  unsetenv("TUTTI_SOCKET_IFNAME");
  setenv("TUTTI_ALGO", algorithm, 1);
  const auto per_host = static_cast<int>(state.range(1));
  const int ranks = static_cast<int>(state.range(0)) * per_host;
  const std::size_t count = state.range(2) / sizeof(float);
  const std::vector<PretendHost> hosts(state.range(0));
  const DelayedNetwork network(hosts, kDelay);
  for (const PretendHost& host : state.range(3) > 0 ? std::span(hosts) : std::span<const PretendHost>())
    host.run(
        fmt::format("tc qdisc add dev eth0 root tbf rate {}mbit burst 64kb latency 50ms", state.range(3)));
  for ([[maybe_unused]] auto iteration : state) {
    tuttiUniqueId id;
    hosts[0].inside([&] { must(tuttiGetUniqueId(&id)); });
    const Figures figures = worst_of_ranks(ranks, [&](int rank) {
      hosts.at(rank / per_host).enter();
      tuttiComm_t comm = nullptr;
      must(tuttiCommInitRank(&comm, ranks, id, rank));
      std::vector<double> times(count < 100'000 ? 101 : 5);
      for (double& time : times) time = sum_ones(comm, count);
      must(tuttiCommDestroy(comm));
      std::ranges::sort(times);
      return Figures{times[times.size() / 2]};
    });
    state.SetIterationTime(figures.seconds);
    state.counters["delays"] = figures.seconds / kDelay.count();
  }
  unsetenv("TUTTI_ALGO");
}
void once_in_milliseconds(benchmark::internal::Benchmark* each) {
  each->UseManualTime()->Iterations(1)->Unit(benchmark::kMillisecond);
}
BENCHMARK_CAPTURE(all_reduce_with_delay, automatic, "auto")
    ->Args({4, 2, 1024, 0})
    ->Apply(once_in_milliseconds);
BENCHMARK_CAPTURE(all_reduce_with_delay, ring, "ring")
    ->Args({4, 2, 1024, 0})
    ->Args({4, 1, 16 << 20, 500})
    ->Apply(once_in_milliseconds);
BENCHMARK_CAPTURE(all_reduce_with_delay, tree, "tree")
    ->Args({4, 2, 1024, 0})
    ->Args({4, 1, 16 << 20, 500})
    ->Apply(once_in_milliseconds);

// Private pages, and this process's share of the shared ones.
double proportional_bytes() {
  std::ifstream sizes("/proc/self/smaps_rollup");
  for (std::string word; sizes >> word && word != "Pss:";) {
  }
  double kibibytes = 0;
  sizes >> kibibytes;
  return kibibytes * 1024;
}

// The arguments are the numbers of hosts and of ranks on each. A rank has 1,024 descriptors. The time runs
// from making the id, through fork, init, two all-reduces and destroy, to the last exit.
void start_up_over_tcp(benchmark::State& state) {
  const int per_host = static_cast<int>(state.range(1));
  const int ranks = static_cast<int>(state.range(0)) * per_host;
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  const rlimit descriptors{1024, 1024};
  checked(setrlimit(RLIMIT_NOFILE, &descriptors), "limit descriptors");
  for ([[maybe_unused]] auto iteration : state) {
    const Clock::time_point start = Clock::now();
    tuttiUniqueId id;
    must(tuttiGetUniqueId(&id));
    const Figures figures = worst_of_ranks(ranks, [&](int rank) {
      setenv("TUTTI_HOSTID", std::to_string(rank / per_host).c_str(), 1);
      tuttiComm_t comm = nullptr;
      must(tuttiCommInitRank(&comm, ranks, id, rank));
      Figures own{seconds_since(start)};
      sum_ones(comm, 1024);
      own.memory_bytes = proportional_bytes();
      must(tuttiCommDestroy(comm));
      return own;
    });
    state.counters["init_seconds"] = figures.seconds;
    state.counters["rank_bytes"] = {figures.memory_bytes, benchmark::Counter::kDefaults,
                                    benchmark::Counter::kIs1024};
  }
}
BENCHMARK(start_up_over_tcp)
    ->Args({25, 1})
    ->Args({250, 1})
    ->Args({256, 1})
    ->Args({16, 8})
    ->Args({128, 8})
    ->Iterations(1)
    ->UseRealTime()
    ->Unit(benchmark::kMillisecond);

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// Each of 4 ranks is a host of its own, and has made a call on each of its communicators.
void idle_communicators_over_tcp(benchmark::State& state) {
  constexpr int kRanks = 4;
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  for ([[maybe_unused]] auto iteration : state) {
    tuttiUniqueId id;
    must(tuttiGetUniqueId(&id));
    const Figures figures = worst_of_ranks(kRanks, [&](int rank) {
      setenv("TUTTI_HOSTID", std::to_string(rank).c_str(), 1);
      std::vector<tuttiComm_t> comms(state.range());
      must(tuttiCommInitRank(comms.data(), kRanks, id, rank));
      for (tuttiComm_t& comm : std::span(comms).subspan(1))
        must(tuttiCommSplit(comms[0], 0, 0, &comm, nullptr));
      for (tuttiComm_t comm : comms) sum_ones(comm, 1);
      std::this_thread::sleep_for(std::chrono::seconds(2));
      const Clock::time_point start = Clock::now();
      const double cpu_before = cpu_seconds();
      std::this_thread::sleep_for(std::chrono::seconds(5));
      const Figures own{.share_of_core = (cpu_seconds() - cpu_before) / seconds_since(start),
                        .memory_bytes = proportional_bytes(),
                        .threads = static_cast<double>(
                            std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")))};
      must(tuttiBarrier(comms[0]));
      for (tuttiComm_t comm : comms) must(tuttiCommDestroy(comm));
      return own;
    });
    state.counters["percent_of_core"] = 100 * figures.share_of_core;
    state.counters["threads"] = figures.threads;
    state.counters["rank_bytes"] = {figures.memory_bytes, benchmark::Counter::kDefaults,
                                    benchmark::Counter::kIs1024};
  }
}
BENCHMARK(idle_communicators_over_tcp)
    ->Arg(1)
    ->Arg(200)
    ->Iterations(1)
    ->UseRealTime()
    ->Unit(benchmark::kSecond);

}  // namespace
}  // namespace tutti
