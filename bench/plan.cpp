#include "bench/plan.hpp"

#include <algorithm>
#include <cmath>

#include "algorithms/catalogue.hpp"
#include "bench/parse.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

constexpr std::size_t kMostSizes = 10'000;
constexpr std::size_t kMostCells = 1'000'000;

// The GPUs that the ranks take in turn; none for host memory.
std::vector<int> usable_gpus(const Request& request, const Machine& machine) {
  const bool needs_gpu = request.gpus || request.graph;
  const char* option = request.gpus ? "--gpus" : "--graph";
  if (request.memory == "host") {
    if (needs_gpu)
      fail(tuttiInvalidArgument, "{} is for GPU memory, so it cannot go with --memory host", option);
    return {};
  }
  if (!machine.gpus.empty())
    return parse_numbers("--gpus", request.gpus.value_or("all"), "GPU",
                         static_cast<int>(machine.gpus.size()));
  if (needs_gpu || request.memory)
    fail(tuttiInvalidArgument, "{} needs a GPU, but {}", needs_gpu ? option : "--memory cuda",
         machine.why_no_gpu);
  return {};
}

std::vector<std::size_t> sizes_for(const Request& request, bool on_gpu) {
  const std::size_t usual_last = on_gpu ? 128 << 20 : 16 << 20;
  std::size_t first = request.min_bytes ? parse_size("-b", *request.min_bytes) : 8;
  const std::size_t last =
      request.max_bytes ? parse_size("-e", *request.max_bytes) : std::max(first, usual_last);
  if (!request.min_bytes) first = std::min(first, last);
  if (first > last)
    fail(tuttiInvalidArgument, "-b {} is larger than -e {}", size_text(first), size_text(last));
  const double factor = request.factor.value_or(request.min_bytes || request.max_bytes ? 2 : 8);
  if (factor <= 1 && first < last)
    fail(tuttiInvalidArgument, "-f {}: the factor between sizes must be a number above 1", factor);

  std::vector<std::size_t> sizes;
  for (auto size = static_cast<double>(first); size <= static_cast<double>(last);) {
    if (sizes.size() == kMostSizes)
      fail(tuttiInvalidArgument, "-f {} gives more than {} sizes", factor, kMostSizes);
    sizes.push_back(static_cast<std::size_t>(size));
    size = std::max(size + 1, std::floor(size * factor));
  }
  return sizes;
}

// Sizes round down to whole elements for each rank, but not to none.
std::vector<std::uint64_t> counts_for(std::span<const std::size_t> sizes, const Call& call, int ranks) {
  std::vector<std::uint64_t> counts;
  for (const std::size_t size : sizes) {
    const std::uint64_t count =
        std::max<std::uint64_t>(1, size / size_of(call.type) / blocks_of(call.kind, ranks));
    if (counts.empty() || counts.back() != count) counts.push_back(count);
  }
  return counts;
}

// Every combination of collective, type, operator and root that makes a difference.
std::vector<Call> calls_for(const Request& request, int ranks) {
  const std::vector<DataType> types = parse_types("-d", request.types);
  const std::vector<Operator> operators = parse_operators("-o", request.operators);
  const std::vector<int> roots = parse_numbers("-r", request.roots, "rank", ranks);
  const std::vector no_operator{Operator::sum};
  const std::vector no_root{0};
  std::vector<Call> calls;
  for (const Kind kind : parse_collectives(request.collectives)) {
    for (const DataType type : types) {
      for (const Operator op : reduces(kind) ? operators : no_operator) {
        for (const int root : has_root(kind) ? roots : no_root)
          calls.push_back({.root = root, .kind = kind, .type = type, .op = op});
      }
    }
  }
  return calls;
}

bool exists_for(const std::string& name, Kind kind, bool reproducible) {
  return name == "auto" || name == kAlgorithmSetting ||
         std::ranges::any_of(all_algorithms(), [&](const Algorithm& algorithm) {
           return algorithm.collective == kind && answers_to(algorithm, name) &&
                  (algorithm.single_pass || !reproducible || !reduces(kind));
         });
}

void add_cells(Plan& plan, const Request& request, bool algorithm_is_set) {
  const std::vector<std::size_t> sizes = sizes_for(request, !plan.gpus.empty());
  std::vector<std::string> algorithms = {kAlgorithmSetting};
  if (request.algorithms || !algorithm_is_set)
    algorithms = parse_algorithms("--algo", request.algorithms.value_or("ring,tree,direct"));
  for (Call call : calls_for(request, plan.ranks)) {
    for (const std::uint64_t count : counts_for(sizes, call, plan.ranks)) {
      call.count = count;
      for (const std::string& algorithm : algorithms) {
        if (exists_for(algorithm, call.kind, request.reproducible))
          plan.cells.push_back({call, plan.ranks, plan.in_place, algorithm});
      }
    }
    if (plan.cells.size() > kMostCells)
      fail(tuttiInvalidArgument, "the options give more than {} rows", kMostCells);
  }
  if (plan.cells.empty())
    fail(tuttiInvalidArgument, "--algo: there is no {} algorithm for {}{}", algorithms.front(),
         request.collectives, request.reproducible ? " that TUTTI_REPRODUCIBLE allows" : "");
  for (const Cell& cell : plan.cells) plan.largest_buffer = std::max(plan.largest_buffer, cell.bytes());
}

void check_memory(const Plan& plan, const Machine& machine, int ranks_here) {
  const auto fits = [&](std::size_t each, std::size_t copies, std::size_t has, const std::string& where) {
    const auto gib = [](std::size_t bytes) { return static_cast<double>(bytes) / (1 << 30); };
    if (copies == 0 || each <= has / copies) return;
    fail(tuttiInvalidArgument,
         "size {} on {} ranks needs {:.1f} GiB of {}, which has {:.1f} GiB; lower -e or -n",
         size_text(plan.largest_buffer), ranks_here, gib(each * copies), where, gib(has));
  };
  const std::size_t room = workspace_bytes(plan.largest_buffer, plan.in_place);
  if (plan.gpus.empty()) return fits(room, ranks_here, machine.free_bytes, "free host memory");
  for (const int gpu : plan.gpus)
    fits(room, plan.launcher.empty() ? std::ranges::count(plan.gpus, gpu) : 1, machine.gpus[gpu].bytes,
         fmt::format("GPU {}'s memory", gpu));
  fits(plan.largest_buffer, std::min(plan.processes(), ranks_here), machine.free_bytes, "free host memory");
}

void place_own_ranks(Plan& plan, const Request& request, const Machine& machine, std::span<const int> gpus) {
  const int gpu_count = static_cast<int>(gpus.size());
  if (request.ranks && request.ranks_in_process)
    fail(tuttiInvalidArgument, "-n and -g both give the ranks. For nccl-tests' -n, write --iters");
  const int usual = gpus.empty() ? std::clamp(machine.cores, 2, 8) : std::max(gpu_count, 2);
  plan.ranks = request.ranks.value_or(request.ranks_in_process.value_or(usual));
  for (int rank = 0; rank < plan.ranks && !gpus.empty(); ++rank) plan.gpus.push_back(gpus[rank % gpu_count]);
  // Processes that share a GPU take turns on it, and the time would be that of the turns.
  plan.one_process =
      request.one_process.value_or(request.ranks_in_process || (!gpus.empty() && plan.ranks > gpu_count));
}

void place_launched_rank(Plan& plan, const Request& request, std::span<const int> gpus) {
  const LaunchedJob& job = *request.job;
  if (request.one_process.value_or(false) || request.ranks_in_process > 1)
    fail(tuttiInvalidArgument, "{} cannot go with {}, as each rank has a process of its own",
         request.one_process ? "--one-process" : "-g above 1", job.launcher);
  plan.ranks = job.ranks;
  plan.launcher = job.launcher;
  if (!gpus.empty()) plan.gpus.assign(job.ranks, gpus[job.local_rank % gpus.size()]);
}

}  // namespace

Plan make_plan(const Request& request, const Machine& machine, bool algorithm_is_set) {
  const std::vector<int> gpus = usable_gpus(request, machine);
  Plan plan;
  request.job ? place_launched_rank(plan, request, gpus) : place_own_ranks(plan, request, machine, gpus);
  plan.in_place = request.in_place;
  plan.graph = request.graph;
  plan.sampling = request.sampling;
  add_cells(plan, request, algorithm_is_set);
  check_memory(plan, machine, request.job ? request.job->local_ranks : plan.ranks);
  return plan;
}

}  // namespace tutti::bench
