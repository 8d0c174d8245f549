#include "src/communicator/communicator.hpp"

#include "src/communicator/deadlock.hpp"
#include "src/communicator/setup.hpp"
#include "src/host/fabric.hpp"

namespace tutti {
namespace {

// From what all ranks know alike.
Fabric fabric_within_a_host(const Terms& terms, const Assembly& assembly, const Router& router) {
  const Layout& layout = assembly.layout();
  cpu_set_t cores{};
  for (int rank = 0; rank < layout.ranks(); ++rank)
    CPU_OR(&cores, &cores, &assembly.board().seat(rank).card.cores);
  return host::fabric_within(layout, CPU_COUNT(&cores), router.shares_memory(), terms.profile.within_host);
}

}  // namespace

Communicator::Communicator(const Ticket& ticket, int rank, int ranks, Settings settings)
    : secret_(ticket.secret),
      rank_(rank),
      ranks_(ranks),
      settings_(std::move(settings)),
      assembly_(ticket, rank, ranks, settings_),
      router_(assembly_, secret_, rank, settings_),
      executor_(router_, rank, layout(), fabric_within_a_host(settings_.terms, assembly_, router_),
                settings_.terms.profile.between_hosts.value_or(kBetweenHosts), settings_.terms.preferences) {
  try {
    set_up();
    enrol(*this);  // last, as only the destructor undoes it
  } catch (const std::exception& error) {
    throw fail(as_error(error));
  }
  monitor().watch(engine_.get(), family_);
}

Communicator::~Communicator() {
  withdraw(*this);
  monitor().watch(nullptr);
}

void Communicator::set_up() {
  if (!settings_.trace.empty()) {
    trace_.emplace(settings_.trace, static_cast<int>(family_ / 2 % 100'000) * 10'000 + rank_, ranks_,
                   named(settings_, board().who(rank_)));
  }
  const Terms& terms = settings_.terms;
  if (board().all_have_gpus() && (terms.allows_cuda_links() || terms.networks != 0)) {
    Setup colleagues(*this);
    engine_ = cuda::make_engine(colleagues, {.device = *settings_.device,
                                             .max_blocks = settings_.max_blocks,
                                             .preferences = terms.preferences,
                                             .layout = layout(),
                                             .tuning = terms.gpu_tuning,
                                             .between_gpus = terms.profile.between_gpus,
                                             .between_hosts = terms.profile.between_hosts,
                                             .allows_gpu_links = terms.allows_cuda_ipc,
                                             .allows_pinned_links = terms.allows_cuda_pinned,
                                             .graph_mixing = settings_.graph_mixing});
    counts_.count_blocks_as_transfers();
    // All ranks of a call must take the same path.
    const int enqueues = settings_.follows_nccl && cuda::reaches_pageable_memory(*settings_.device) ? 1 : 0;
    enqueues_pageable_memory_ = std::ranges::min(colleagues.all_gather(enqueues)) != 0;
  }
  if (trace_) executor_.trace_to(&*trace_);
  settings_.interrupt = nullptr;
  if (!settings_.debug) return;
  const auto [all, topology, meeting] = assembly_.times();
  say(settings_,
      fmt::format(
          "{} of {} is ready: host memory by {}, GPU memory by {}{}. Init took {:.3f} s for the topology, "
          "{:.3f} s to meet the other ranks, and {:.3f} s for links and the GPU.",
          board().who(rank_), ranks_, router_.switchboard() ? "the network" : "shm",
          engine_ ? engine_->transport() : "nothing",
          pace() != host::Pace::roomy ? "; ranks outnumber cores" : "", topology.count(), meeting.count(),
          (all - topology - meeting).count()));
}

void Communicator::flush_trace() {
  if (trace_) trace_->flush();
}

Error Communicator::fail(const Error& error) {
  Error failure = monitor().fail_all(error);
  // The caller is about to get back a buffer that a peer may be reading, so even an abort must fail them all.
  if (router_.has_lent())
    board().post(Error(tuttiRemoteError, fmt::format("{} gave up in the midst of a call: {}",
                                                     board().who(rank_), failure.what())));
  if (Switchboard* switchboard = router_.switchboard()) switchboard->recall_buffers();
  exchange_news();
  return failure;
}

void Communicator::exchange_news() {
  if (Switchboard* switchboard = router_.switchboard()) switchboard->exchange_news();
}

Route Communicator::last_route() const {
  if (last_was_on_gpu_) return {engine_->last_algorithm(), engine_->transport()};
  const Algorithm* algorithm = last_host_algorithm_;
  return algorithm ? Route{algorithm->name, router_.names()} : Route{};
}

void Communicator::start(Operation operation, host::Task& task) {
  counts_.number(operation);
  resume(operation, task, {});
}

void Communicator::run(Operation& operation) {
  monitor().check();
  counts_.number(operation);
  host::Shortcut::Stop stop;
  if (const host::Plan* plan = executor_.take_shortcut(operation, pace(), stop))
    return note_algorithm(plan->algorithm);
  run_the_long_way(operation, stop);
}

[[gnu::noinline]] void Communicator::run_the_long_way(const Operation& operation, host::Shortcut::Stop stop) {
  Job job{this};
  resume(operation, job.task, stop);
  work_on({&job, 1});
}

void Communicator::resume(const Operation& operation, host::Task& task, host::Shortcut::Stop stop) {
  const Call& call = operation.call;
  // An empty send still travels, so that its receive can differ; on a GPU communicator the kernel carries it.
  // So do the blocks of an empty all-to-all with pairwise counts.
  const bool travels_empty = !is_collective(call.kind) || has_pairwise_counts(call);
  if (call.count == 0 && (!travels_empty || (engine_ && call.tagged == 0))) return;
  try {
    note_algorithm(executor_.start(operation, task));
  } catch (const std::exception& error) {
    throw fail(as_error(error));  // it has its number, so the peers would wait for it
  }
  task.cursors[0].step = stop.step;
  task.cursors[0].repeat = stop.repeat;
}

void Communicator::note_algorithm(const Algorithm* algorithm) {
  if (!algorithm) return;
  last_host_algorithm_.store(algorithm, std::memory_order_relaxed);
  last_was_on_gpu_.store(false, std::memory_order_relaxed);
}

void Communicator::note_gpu_call(const Call& call, bool captured) {
  counts_.count_gpu_call(call, captured);
  if (is_collective(call.kind) && call.count > 0) last_was_on_gpu_.store(true, std::memory_order_relaxed);
  if (trace_) trace_->enqueued(call);
}

Seconds Communicator::estimate(const Operation& operation, bool on_gpu) {
  Planner& planner = on_gpu ? engine_->planner() : executor_.planner();
  return std::chrono::duration<double, std::nano>(
      planner.nanoseconds(operation.call, operation.uneven != nullptr, rank_));
}

void Communicator::settle() {
  nap_until([&](Seconds) { return !at_work() || monitor().failure(); });
  exchange_news();
  if (const std::optional<Error> failure = monitor().failure()) throw Error(*failure);
}

}  // namespace tutti
