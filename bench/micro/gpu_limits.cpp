// Usage: gpu_limits [SIZE [RUNS]]
// Sets all-reduce on GPU 0 beside that GPU's limits, with 2, 4 and 8 ranks driven by one thread. SIZE is each
// rank's buffer (256M), and each time is the median of RUNS (9).
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "bench/api.hpp"
#include "bench/parse.hpp"
#include "bench/workspace.hpp"

namespace tutti::bench {

const void* empty_kernel();

namespace {

constexpr std::size_t kSmallBytes = 1024;
constexpr double kMebibyte = 1 << 20;

void require(cudaError_t result) {
  if (result != cudaSuccess) fail(tuttiUnhandledCudaError, "CUDA failed: {}", cudaGetErrorString(result));
}

double free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  require(cudaMemGetInfo(&free, &total));
  return static_cast<double>(free);
}

// Ranks on GPU 0, with buffers of one size.
class Ensemble {
 public:
  Ensemble(int ranks, std::size_t bytes, bool graph, int runs)
      : ranks_(ranks),
        bytes_(bytes),
        runs_(runs),
        workspace_(gpu_workspace(std::vector<int>(ranks), room_for(bytes, false), bytes, graph)) {}

  std::vector<Communicator> connect(const char* algorithm) const {
    tuttiUniqueId id{};
    check(tuttiGetUniqueId(&id));
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.algorithm = algorithm;
    std::vector<tuttiComm_t> comms(ranks_);
    check(tuttiGroupStart());
    for (int rank = 0; rank < ranks_; ++rank)
      check(tuttiCommInitRankConfig(&comms[rank], ranks_, id, rank, &config));
    check(tuttiGroupEnd());
    return {comms.begin(), comms.end()};
  }

  double copy_seconds() {
    std::byte* memory = workspace_->memory(0);
    return seconds_each(1, [&] {
      require(cudaMemcpyAsync(memory + room_for(bytes_, true), memory, bytes_, cudaMemcpyDeviceToDevice,
                              workspace_->stream(0)));
    });
  }

  double empty_kernel_seconds(int repeats) {
    int unused = 0;
    std::array<void*, 1> parameters = {&unused};
    return seconds_each(repeats, [&] {
      require(
          cudaLaunchKernel(empty_kernel(), dim3(1), dim3(1), parameters.data(), 0, workspace_->stream(0)));
    });
  }

  double all_reduce_seconds(const std::vector<Communicator>& comms, int repeats) {
    const Call call{.count = bytes_ / sizeof(float), .kind = Kind::all_reduce, .type = DataType::float32};
    const Pattern pattern(call, ranks_, 0);
    std::vector<Buffers> buffers;
    buffers.reserve(ranks_);
    for (int rank = 0; rank < ranks_; ++rank)
      buffers.emplace_back(*workspace_, rank, rank, Cell{call, ranks_, false}).fill(pattern);
    const double seconds = seconds_each(repeats, [&] {
      check(tuttiGroupStart());
      for (int rank = 0; rank < ranks_; ++rank)
        check(issue(kTutti, call,
                    {buffers[rank].input().data(), buffers[rank].output().data(), tuttiSum, comms[rank].get(),
                     workspace_->stream(rank)}));
      check(tuttiGroupEnd());
    });
    for (const int rank : {0, ranks_ - 1}) {
      if (const auto wrong = pattern.count_wrong(rank, buffers[rank].read_output()); wrong != 0)
        fail(tuttiInternalError, "rank {} of {} got {} wrong elements", rank, ranks_, wrong);
    }
    return seconds;
  }

 private:
  double seconds_each(int repeats, const std::function<void()>& enqueue) {
    const TimedRun run = workspace_->prepare([&] {
      for (int i = 0; i < repeats; ++i) enqueue();
    });
    run();
    std::vector<double> times(runs_);
    std::ranges::generate(times, run);
    std::ranges::sort(times);
    return times[runs_ / 2] / repeats;
  }

  int ranks_;
  std::size_t bytes_;
  int runs_;
  std::unique_ptr<Workspace> workspace_;
};

void print_bandwidth(int ranks, std::size_t bytes, int runs) {
  Ensemble ensemble(ranks, bytes, false, runs);
  const double copy = ensemble.copy_seconds();
  fmt::print("{} ranks: a copy of {} bytes moves {:.1f} GB/s, reads and writes together\n", ranks, bytes,
             2e-9 * static_cast<double>(bytes) / copy);
  // A ring never works on lent buffers.
  for (const auto& [path, choice, target] :
       {std::tuple("mapped", "auto", 80), std::tuple("staged", "ring", 40)}) {
    const double seconds = ensemble.all_reduce_seconds(ensemble.connect(choice), 1);
    fmt::print("{} ranks: {} ({}) {:.1f} us, {:.0f}% of the floor's rate; target {}%\n", ranks, path, choice,
               1e6 * seconds, 100 * ranks * copy / seconds, target);
  }
}

void print_latency(int ranks, int runs) {
  Ensemble ensemble(ranks, kSmallBytes, true, runs);
  const std::vector<Communicator> comms = ensemble.connect("auto");
  for (const int calls : {1, 16}) {
    const double empty = ensemble.empty_kernel_seconds(calls);
    const double seconds = ensemble.all_reduce_seconds(comms, calls);
    fmt::print("{} ranks: 1 KiB, {} in a graph: {:.2f} us each, an empty kernel {:+.2f} us; target +3 us\n",
               ranks, calls, 1e6 * seconds, 1e6 * (seconds - empty));
  }
}

// Comes first, as an earlier communicator's memory could be freed in the midst. So the kernel's code counts
// too.
void print_memory(int ranks) {
  const Ensemble ensemble(ranks, kSmallBytes, false, 1);
  const double before = free_bytes();
  const std::vector<Communicator> comms = ensemble.connect("auto");
  fmt::print("{} ranks: {:.1f} MiB of GPU memory for each; target under 64 MiB\n", ranks,
             (before - free_bytes()) / ranks / kMebibyte);
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  namespace bench = tutti::bench;
  const std::size_t bytes = bench::parse_size("SIZE", argc > 1 ? argv[1] : "256M");
  const std::size_t runs = bench::parse_size("RUNS", argc > 2 ? argv[2] : "9");
  if (argc > 3 || bytes < (1 << 20) || bytes % sizeof(float) != 0 || runs < 1 || runs > 1000)
    tutti::fail(tuttiInvalidArgument,
                "give a SIZE of whole floats from 1M up, then RUNS from 1 to 1000, and nothing more");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  fmt::print("{}\n", bench::list_gpus().at(0).name);
  bench::print_memory(8);
  for (const int ranks : {2, 4, 8}) {
    bench::print_latency(ranks, static_cast<int>(runs));
    bench::print_bandwidth(ranks, bytes, static_cast<int>(runs));
  }
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "gpu_limits: %s\n", failure.what());
  return 1;
}
