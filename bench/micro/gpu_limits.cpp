// Usage: gpu_limits [SIZE [RUNS]]
// Sets all-reduce on GPU 0 beside that GPU's limits, with 2, 4 and 8 ranks driven by one thread, and with 2
// and 4 processes. SIZE is each rank's buffer (256M), and each time is the median of RUNS (9).
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <set>

#include "bench/crew.hpp"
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

// Ranks on GPU 0, with buffers of one size. With a crew this process has one of them, and otherwise all.
class Ensemble {
 public:
  Ensemble(int ranks, std::size_t bytes, bool graph, int runs, Crew* crew = nullptr)
      : crew_(crew),
        ranks_(ranks),
        own_(crew ? 1 : ranks),
        first_(crew ? crew->index() : 0),
        bytes_(bytes),
        runs_(runs),
        workspace_(gpu_workspace(std::vector<int>(own_), room_for(bytes, false), bytes, graph)) {}

  std::vector<Communicator> connect(const char* algorithm, int max_blocks = 0) const {
    tuttiUniqueId id{};
    if (first_ == 0) check(tuttiGetUniqueId(&id));
    if (crew_) id = crew_->from_first(id);
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.algorithm = algorithm;
    if (max_blocks > 0) config.maxCTAs = max_blocks;
    std::vector<tuttiComm_t> comms(own_);
    check(tuttiGroupStart());
    for (int local = 0; local < own_; ++local)
      check(tuttiCommInitRankConfig(&comms[local], ranks_, id, first_ + local, &config));
    check(tuttiGroupEnd());
    return {comms.begin(), comms.end()};
  }

  // Until the communicator ends.
  void register_buffers(const Communicator& comm) {
    void* handle = nullptr;
    check(tuttiCommRegister(comm.get(), workspace_->memory(0), room_for(bytes_, false), &handle));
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
    buffers.reserve(own_);
    for (int local = 0; local < own_; ++local)
      buffers.emplace_back(*workspace_, local, first_ + local, Cell{call, ranks_, false}).fill(pattern);
    const double seconds = seconds_each(
        repeats,
        [&] {
          check(tuttiGroupStart());
          for (int local = 0; local < own_; ++local)
            check(issue(kTutti, call,
                        {buffers[local].input().data(), buffers[local].output().data(), tuttiSum,
                         comms[local].get(), workspace_->stream(local)}));
          check(tuttiGroupEnd());
        },
        crew_);
    for (const int local : std::set{0, own_ - 1}) {
      if (const auto wrong = pattern.count_wrong(first_ + local, buffers[local].read_output()); wrong != 0)
        fail(tuttiInternalError, "rank {} of {} got {} wrong elements", first_ + local, ranks_, wrong);
    }
    return seconds;
  }

 private:
  // With a crew, each run is taken at its slowest process.
  double seconds_each(int repeats, const std::function<void()>& enqueue, Crew* crew = nullptr) {
    const TimedRun own_run = workspace_->prepare([&] {
      for (int i = 0; i < repeats; ++i) enqueue();
    });
    const auto run = [&] { return crew ? crew->largest(own_run()) : own_run(); };
    run();
    if (crew) run();  // which opens the peers' buffers
    std::vector<double> times(runs_);
    std::ranges::generate(times, run);
    std::ranges::sort(times);
    return times[runs_ / 2] / repeats;
  }

  Crew* crew_;
  int ranks_;
  int own_;
  int first_;
  std::size_t bytes_;
  int runs_;
  std::unique_ptr<Workspace> workspace_;
};

std::string beside_floor(double seconds, int ranks, double copy_seconds) {
  return fmt::format("{:.1f} us, {:.0f}% of the floor's rate", 1e6 * seconds,
                     100 * ranks * copy_seconds / seconds);
}

void print_bandwidth(int ranks, std::size_t bytes, int runs) {
  Ensemble ensemble(ranks, bytes, false, runs);
  const double copy = ensemble.copy_seconds();
  fmt::print("{} ranks: a copy of {} bytes moves {:.1f} GB/s, reads and writes together\n", ranks, bytes,
             2e-9 * static_cast<double>(bytes) / copy);
  const auto rate = [&](const char* algorithm, int max_blocks) {
    return beside_floor(ensemble.all_reduce_seconds(ensemble.connect(algorithm, max_blocks), 1), ranks, copy);
  };
  fmt::print("{} ranks: lent {}; target 80%\n", ranks, rate("auto", 0));
  // A ring never works on lent buffers.
  fmt::print("{} ranks: staged by ring {}; target 40%\n", ranks, rate("ring", 0));
  fmt::print("{} ranks: lent, capped at 4 SMs each {}\n", ranks, rate("auto", 4));
}

// Memory from tuttiMemAlloc takes the same way as registered memory.
void print_between_processes(const Process& process, std::size_t bytes, int runs) {
  Crew crew(process);
  Ensemble ensemble(crew.count(), bytes, false, runs, &crew);
  const std::vector<Communicator> comms = ensemble.connect("auto");
  const double copy = crew.from_first(crew.index() == 0 ? ensemble.copy_seconds() : 0);
  const double staged = ensemble.all_reduce_seconds(comms, 1);
  ensemble.register_buffers(comms.front());
  const double lent = ensemble.all_reduce_seconds(comms, 1);
  if (crew.index() != 0) return;
  for (const auto& [path, seconds, target] :
       {std::tuple("registered", lent, 80), std::tuple("staged", staged, 40)})
    fmt::print("{} processes: {} {}; target {}% under MPS\n", crew.count(), path,
               beside_floor(seconds, crew.count(), copy), target);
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

// Comes before the other communicators, as an earlier communicator's memory could be freed in the midst. So
// the kernel's code counts too.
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
  // These come first, as a process that has used CUDA cannot fork one that does.
  for (const int processes : {2, 4}) {
    bench::launch(processes, {}, [&](const bench::Process& process) {
      bench::print_between_processes(process, bytes, static_cast<int>(runs));
    });
  }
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
