// Compares all-reduce on GPU 0 with its targets, and with that GPU's own limits.
#include "bench/micro/gpu_limits/kernels.hpp"
#include "bench/micro/gpu_limits/parts.hpp"
#include "bench/micro/gpu_limits/support.hpp"

namespace tutti::bench {
namespace {

constexpr std::size_t kSmallBytes = 1024;
constexpr int kCallsInLongGraph = 16;
constexpr double kMostExtraUs = 3;
constexpr int kBlocksOfRank = 16;
constexpr double kLeastGbsOfBlock = 25;
constexpr double kMostMib = 64;

class Score {
 public:
  const char* add(bool met) {
    ++(met ? met_ : missed_);
    return met ? "met" : "missed";
  }
  void print() const { fmt::print("Targets: {} met, {} missed\n", met_, missed_); }

 private:
  int met_ = 0;
  int missed_ = 0;
};

Request all_reduce_on_first_gpu(int ranks, std::size_t bytes, int runs) {
  Request request;
  request.collectives = "all_reduce";
  request.ranks = ranks;
  request.min_bytes = request.max_bytes = std::to_string(bytes);
  request.algorithms = "auto";
  request.gpus = "0";
  request.one_process = true;
  request.sampling.batches = runs;
  request.sampling.calls_per_batch = 1;
  request.sampling.samples = 1;
  return request;
}

Result measure_or_fail(Meter& meter, const Cell& cell) {
  Result result = meter.measure(cell);
  if (result.wrong != 0) fail(tuttiInternalError, "{} ranks got {} wrong elements", cell.ranks, result.wrong);
  return result;
}

double seconds_of(Workspace& workspace, int runs, const std::function<void()>& enqueue) {
  const TimedRun run = workspace.prepare(enqueue);
  run();
  return median_of(runs, run);
}

// An all-reduce reads every rank's input and writes its output, so it takes at least a copy for each rank.
double floor_seconds(Workspace& workspace, const Cell& cell, int runs) {
  std::byte* memory = workspace.memory(0);
  return cell.ranks * seconds_of(workspace, runs, [&] {
           require(cudaMemcpyAsync(memory + workspace_bytes(cell.bytes(), true), memory, cell.bytes(),
                                   cudaMemcpyDeviceToDevice, workspace.stream(0)));
         });
}

double free_mib() {
  std::size_t free = 0;
  std::size_t total = 0;
  require(cudaMemGetInfo(&free, &total));
  return static_cast<double>(free) / (1 << 20);
}

// Call this before making other communicators, as an earlier one's memory could be freed during the
// measurement. So the kernel's code counts too.
void print_memory(const Machine& machine, int ranks, Score& score) {
  const Plan plan = make_plan(all_reduce_on_first_gpu(ranks, kSmallBytes, 1), machine, false);
  const double before = free_mib();
  const Meter meter(plan, lone_process());
  const double each = (before - free_mib()) / ranks;
  fmt::print("{} ranks: {:.1f} MiB of GPU memory for each; target under {:g} MiB: {}\n", ranks, each,
             kMostMib, score.add(each < kMostMib));
}

void print_latency(const Machine& machine, int ranks, int runs, Score& score) {
  Request request = all_reduce_on_first_gpu(ranks, kSmallBytes, runs);
  request.graph = true;
  request.sampling.samples = runs;
  request.sampling.calls_per_batch = kCallsInLongGraph;
  const Plan plan = make_plan(request, machine, false);
  Meter meter(plan, lone_process());
  const Result result = measure_or_fail(meter, plan.cells.front());
  for (const int calls : {1, kCallsInLongGraph}) {
    const double empty = seconds_of(meter.workspace(), runs, [&] {
      for (int made = 0; made < calls; ++made)
        launch_kernel(probe_kernels().empty, 1, 1, 0, meter.workspace().stream(0));
    });
    const double us = 1e6 * (calls == 1 ? percentile(result.samples, 50) : result.seconds());
    const double extra = us - 1e6 * empty / calls;
    fmt::print(
        "{} ranks: 1 KiB, {} in a graph: {:.2f} us each, an empty kernel {:+.2f} us; target +{:g} us: {}\n",
        ranks, calls, us, extra, kMostExtraUs, score.add(extra <= kMostExtraUs));
  }
}

void print_bandwidth(const Machine& machine, int ranks, const Scale& scale, const GpuTuning& tuning,
                     Score& score) {
  int multiprocessors = 0;
  require(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  const int blocks = std::clamp(multiprocessors / ranks, 1, kBlocksOfRank);
  tuning.set(fmt::format("blocks={}", blocks));
  Request request = all_reduce_on_first_gpu(ranks, scale.bytes, scale.runs);
  request.algorithms = "two_shot,ring";
  const Plan plan = make_plan(request, machine, false);
  Meter meter(plan, lone_process());
  const double floor = floor_seconds(meter.workspace(), plan.cells.front(), scale.runs);
  for (const Cell& cell : plan.cells) {
    const Result result = measure_or_fail(meter, cell);
    const double each = result.busbw() / blocks;
    // Ranks on one GPU share its memory's bandwidth, which ranks on their own GPUs do not.
    const double ceiling = each * result.seconds() / floor;
    std::string verdict = "no target";
    if (cell.algorithm == "two_shot") {
      verdict = fmt::format(
          "target {:g}: {}", kLeastGbsOfBlock,
          ceiling < kLeastGbsOfBlock ? "out of one GPU's reach" : score.add(each >= kLeastGbsOfBlock));
    }
    fmt::print(
        "{} ranks: {} bytes by {} on {} blocks each: {:.1f} GB/s on the bus, {:.2f} for each block, where "
        "copies would give {:.2f}; {}\n",
        ranks, cell.bytes(), cell.algorithm, blocks, result.busbw(), each, ceiling, verdict);
  }
}

}  // namespace

void print_targets(const Scale& scale) {
  const Machine machine = survey_with_gpu();
  const GpuTuning tuning;
  fmt::print("{}\n", machine.gpus.front().name);
  Score score;
  tuning.set("");
  print_memory(machine, 8, score);
  for (const int ranks : {2, 4, 8}) print_latency(machine, ranks, scale.runs, score);
  for (const int ranks : {2, 4, 8}) print_bandwidth(machine, ranks, scale, tuning, score);
  score.print();
}

void print_between_processes(const Scale& scale) {
  const Machine machine = survey_with_gpu();
  for (const int ranks : {2, 4}) {
    Request request = all_reduce_on_first_gpu(ranks, scale.bytes, scale.runs);
    request.one_process = false;
    const Plan plan = make_plan(request, machine, false);
    launch(ranks, {}, [&](const Process& process) {
      Meter meter(plan, process);
      const Result result = measure_or_fail(meter, plan.cells.front());
      if (process.index != 0) return;
      fmt::print(
          "{} processes: {} bytes in {:.1f} us, {:.1f} GB/s on the bus; without MPS that times the GPU's "
          "time slices\n",
          ranks, result.cell.bytes(), 1e6 * result.seconds(), result.busbw());
    });
  }
}

}  // namespace tutti::bench
