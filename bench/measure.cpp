#include "bench/measure.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <numeric>
#include <set>

#include "tutti/detail/core/digest.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

constexpr double kBatchShare =
    0.5;  // batches' share of a cell's time; single calls get the rest, less the fitting
constexpr double kSampleShare = 0.3;
constexpr std::size_t kFewestSamples = 5;
constexpr std::size_t kMostSamples = 1000;
constexpr double kLongestBatch = 1'000'000;
constexpr double kLongestGraph = 200;

// One cell's call, on all ranks of this process.
class Trial {
 public:
  Trial(const Cell& cell, Workspace& workspace, int first_rank, std::span<const Communicator> comms)
      : cell_(cell), workspace_(workspace) {
    for (int local = 0; local < std::ssize(comms); ++local) {
      const int rank = first_rank + local;
      const Buffers buffers(workspace, local, rank, cell);
      Arguments arguments{buffers.input().data(), buffers.output().data(),
                          static_cast<tuttiRedOp_t>(cell.call.op), comms[local].get(),
                          workspace.stream(local)};
      if (cell.call.op == Operator::premul_sum) {
        std::uint64_t scalar = encode(cell.call.type, premultiplier(rank));
        check(tuttiRedOpCreatePreMulSum(&arguments.op, &scalar, static_cast<tuttiDataType_t>(cell.call.type),
                                        tuttiScalarHostImmediate, arguments.comm));
      }
      members_.push_back({rank, buffers, arguments});
    }
  }
  Trial(const Trial&) = delete;

  ~Trial() {
    if (cell_.call.op != Operator::premul_sum) return;
    for (const Member& member : members_) tuttiRedOpDestroy(member.arguments.op, member.arguments.comm);
  }

  [[nodiscard]] TimedRun prepare(std::uint64_t calls) const {
    const TimedRun run = workspace_.prepare([this, calls] {
      for (std::uint64_t made = 0; made < calls; ++made) call_once();
    });
    return [this, run] {
      const double seconds = run();
      for (const Member& member : members_) {  // a GPU call that fails still ends
        tuttiResult_t late = tuttiSuccess;
        check(tuttiCommGetAsyncError(member.arguments.comm, &late));
        check(late);
      }
      return seconds;
    };
  }

  // Makes one call on fresh data.
  [[nodiscard]] std::uint64_t count_wrong(const TimedRun& one_call, std::uint64_t seed) const {
    const Pattern pattern(cell_.call, cell_.ranks, seed);
    for (const Member& member : members_) member.buffers.fill(pattern);
    one_call();
    std::uint64_t wrong = 0;
    for (const Member& member : members_)
      wrong += pattern.count_wrong(member.rank, member.buffers.read_output());
    return wrong;
  }

  void clear_inputs() const {
    for (const Member& member : members_) member.buffers.clear_input();
  }

 private:
  struct Member {
    int rank;
    Buffers buffers;
    Arguments arguments;
  };

  void call_once() const {
    const bool grouped = members_.size() > 1;
    if (grouped) check(tuttiGroupStart());
    for (const Member& member : members_) check(issue(kTutti, cell_.call, member.arguments));
    if (grouped) check(tuttiGroupEnd());
  }

  const Cell& cell_;
  Workspace& workspace_;
  std::vector<Member> members_;
};

double slowest(JobComm& job_comm, const TimedRun& run) {
  job_comm.barrier();
  return job_comm.largest(run());
}

// Grows a batch until it is long enough to tell how many calls take `seconds`.
std::uint64_t fit_batch(JobComm& job_comm, const Trial& trial, double seconds, double most) {
  for (double calls = 1;; calls = std::min(calls * 4, most)) {
    const double took = slowest(job_comm, trial.prepare(static_cast<std::uint64_t>(calls)));
    if (took * 4 >= seconds || calls == most)
      return static_cast<std::uint64_t>(
          std::clamp(std::round(calls * seconds / std::max(took, 1e-9)), 1.0, most));
  }
}

std::vector<double> sample_calls(JobComm& job_comm, const TimedRun& one_call, const Sampling& sampling) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(sampling.seconds * kSampleShare);
  const std::size_t fewest = sampling.samples.value_or(kFewestSamples);
  const std::size_t most = sampling.samples.value_or(kMostSamples);
  std::vector<double> samples;
  // Agreeing on whether to go on is also the barrier before the call.
  while (samples.size() < most &&
         job_comm.largest(samples.size() >= fewest && Clock::now() > deadline ? 1 : 0) == 0)
    samples.push_back(job_comm.largest(one_call()));
  return samples;
}

// A digest of everything that decides which calls a rank makes.
std::size_t digest_of(const Plan& plan) {
  const Sampling& sampling = plan.sampling;
  std::string text =
      fmt::format("{} {} {} {} {} {} {}", plan.in_place, plan.graph, sampling.seconds, sampling.warmup_calls,
                  sampling.batches, sampling.calls_per_batch.value_or(0), sampling.samples.value_or(0));
  for (const Cell& cell : plan.cells) {
    const Call& call = cell.call;
    text += fmt::format(" {} {} {} {} {} {}", name_of(call.kind), name_of(call.type), name_of(call.op),
                        call.root, call.count, cell.algorithm);
  }
  return std::accumulate(text.begin(), text.end(), std::uint64_t{1}, digest_with);
}

// Under a launcher each rank makes its own plan, from its own command line and its host's GPUs.
void compare_plans(JobComm& job_comm, const Plan& plan) {
  using Summary = std::array<char, 128>;
  Summary mine{};
  fmt::format("{} rows of up to {} bytes in {} memory", plan.cells.size(), plan.largest_buffer, plan.memory())
      .copy(mine.data(), mine.size() - 1);
  const std::vector<Summary> all = job_comm.gather(std::vector{mine});
  const auto odd = std::ranges::find_if(all, [&](const Summary& each) { return each != all[0]; });
  if (odd != all.end()) {
    fail(tuttiInvalidArgument,
         "rank 0 plans {}, rank {} plans {}. Give every rank the same options, with --memory", all[0].data(),
         odd - all.begin(), odd->data());
  }
  const std::vector<std::size_t> digests = job_comm.gather(std::vector{digest_of(plan)});
  if (const auto last_alike = std::ranges::adjacent_find(digests, std::not_equal_to());
      last_alike != digests.end()) {
    fail(tuttiInvalidArgument, "rank {} has other options than rank 0. Give every rank the same",
         last_alike + 1 - digests.begin());
  }
}

// The config.algorithm that forces an algorithm. It names only the plan's collectives, as TUTTI_REPRODUCIBLE
// may forbid the algorithm for others.
std::string forcing(const std::string& algorithm, const Plan& plan) {
  std::set<std::string> entries;
  for (const Cell& cell : plan.cells) {
    if (cell.algorithm == algorithm) entries.insert(fmt::format("{}:{}", name_of(cell.call.kind), algorithm));
  }
  return fmt::format("{}", fmt::join(entries, ","));
}

}  // namespace

Meter::Meter(const Plan& plan, const Process& process)
    : plan_(plan),
      job_comm_(process),
      local_ranks_(plan.ranks / process.count),
      first_rank_(process.index * local_ranks_) {
  compare_plans(job_comm_, plan);
  const std::size_t capacity = workspace_bytes(plan.largest_buffer, plan.in_place);
  workspace_ = plan.gpus.empty() ? host_workspace(local_ranks_, capacity)
                                 : gpu_workspace(std::span(plan.gpus).subspan(first_rank_, local_ranks_),
                                                 capacity, plan.largest_buffer, plan.graph);
  for (const Cell& cell : plan.cells) {
    if (!communicators_.contains(cell.algorithm)) communicators_[cell.algorithm] = connect(cell.algorithm);
  }
}

int Meter::gpu_of(int local) const {
  return plan_.gpus.empty() ? TUTTI_NO_DEVICE : plan_.gpus[first_rank_ + local];
}

std::vector<Communicator> Meter::connect(const std::string& algorithm) {
  const tuttiUniqueId id = job_comm_.new_id();
  const std::string forced = forcing(algorithm, plan_);
  std::vector<tuttiComm_t> comms(local_ranks_);
  std::vector<tuttiConfig_t> configs(local_ranks_, TUTTI_CONFIG_INITIALIZER);
  check(tuttiGroupStart());
  for (int local = 0; local < local_ranks_; ++local) {
    configs[local].device = gpu_of(local);
    if (algorithm != kAlgorithmSetting) configs[local].algorithm = forced.c_str();
    check(tuttiCommInitRankConfig(&comms[local], plan_.ranks, id, first_rank_ + local, &configs[local]));
  }
  check(tuttiGroupEnd());
  return {comms.begin(), comms.end()};
}

std::vector<Placement> Meter::placements() {
  cpu_set_t allowed;
  checked(sched_getaffinity(0, sizeof allowed, &allowed), "read the allowed CPUs");
  const int cpu = CPU_COUNT(&allowed) == 1 ? sched_getcpu() : -1;
  std::vector<Placement> mine(local_ranks_);
  for (int local = 0; local < local_ranks_; ++local)
    mine[local] = {getpid(), cpu, gpu_of(local), job_comm_.host(), allowed};
  return job_comm_.gather(mine);
}

Result Meter::measure(const Cell& cell) {
  const Sampling& sampling = plan_.sampling;
  const std::vector<Communicator>& comms = communicators_.at(cell.algorithm);
  const Trial trial(cell, *workspace_, first_rank_, comms);
  const TimedRun one_call = trial.prepare(1);
  Result result;
  result.cell = cell;
  result.wrong = job_comm_.total(trial.count_wrong(one_call, seed_++));

  // Reducing over and over in place would soon time arithmetic on infinities.
  if (cell.in_place && reduces(cell.call.kind)) trial.clear_inputs();
  for (int made = 0; made < sampling.warmup_calls; ++made) one_call();
  result.calls_per_batch =
      sampling.calls_per_batch
          ? *sampling.calls_per_batch
          : fit_batch(job_comm_, trial, sampling.seconds * kBatchShare / sampling.batches,
                      plan_.graph ? kLongestGraph : kLongestBatch);
  const TimedRun batch = trial.prepare(result.calls_per_batch);
  if (plan_.graph) batch();  // a graph's first launch uploads it
  for (int made = 0; made < sampling.batches; ++made)
    result.batch_means.push_back(slowest(job_comm_, batch) / static_cast<double>(result.calls_per_batch));
  result.samples = sample_calls(job_comm_, one_call, sampling);

  // The result is checked again, as the links have now wrapped round and hold stale data.
  result.wrong = std::max(result.wrong, job_comm_.total(trial.count_wrong(one_call, seed_++)));
  const char* algorithm = nullptr;
  const char* transport = nullptr;
  check(tuttiCommLastRoute(comms.front().get(), &algorithm, &transport));
  result.algorithm_used = algorithm;
  result.transport = transport;
  return result;
}

}  // namespace tutti::bench
