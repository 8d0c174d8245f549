#include "src/communicator/communicator.hpp"

#include "src/communicator/deadlock.hpp"
#include "src/communicator/oob.hpp"
#include "src/host/link_cost.hpp"

namespace tutti {
namespace {

// From what all ranks know alike.
LinkCost link_cost_within_a_host(const SharedSettings& shared, const Bootstrap& bootstrap,
                                 const LinkTable& links) {
  const Layout& layout = bootstrap.layout();
  cpu_set_t cores{};
  for (int rank = 0; rank < layout.ranks(); ++rank)
    CPU_OR(&cores, &cores, &bootstrap.table().slot(rank).info.cores);
  return host::link_cost_within(layout, CPU_COUNT(&cores), links.shares_memory(), shared.profile.within_host);
}

}  // namespace

Communicator::Communicator(const BootstrapHandle& ticket, int rank, int ranks, Settings settings)
    : secret_(ticket.secret),
      rank_(rank),
      ranks_(ranks),
      settings_(std::move(settings)),
      bootstrap_(ticket, rank, ranks, settings_),
      links_(bootstrap_, secret_, rank, settings_),
      executor_(links_, rank, layout(), link_cost_within_a_host(settings_.shared, bootstrap_, links_),
                settings_.shared.profile.between_hosts.value_or(kBetweenHosts),
                settings_.shared.preferences) {
  try {
    set_up();
    enrol(*this);  // last, as only the destructor undoes it
  } catch (const std::exception& error) {
    throw fail(as_error(error));
  }
  watchdog().watch(engine_.get(), comm_hash_);
}

Communicator::~Communicator() {
  withdraw(*this);
  watchdog().watch(nullptr);
}

void Communicator::set_up() {
  if (!settings_.trace.empty()) {
    trace_.emplace(settings_.trace, static_cast<int>(comm_hash_ / 2 % 100'000) * 10'000 + rank_, ranks_,
                   named(settings_, table().who(rank_)));
  }
  const SharedSettings& shared = settings_.shared;
  if (table().all_have_gpus() && (shared.allows_cuda_links() || shared.networks != 0)) {
    CommunicatorOob oob(*this);
    engine_ = cuda::make_engine(oob, {.device = *settings_.device,
                                      .max_blocks = settings_.max_blocks,
                                      .preferences = shared.preferences,
                                      .layout = layout(),
                                      .tuning = shared.gpu_tuning,
                                      .between_gpus = shared.profile.between_gpus,
                                      .between_hosts = shared.profile.between_hosts,
                                      .allows_gpu_links = shared.allows_cuda_ipc,
                                      .allows_pinned_links = shared.allows_cuda_pinned,
                                      .graph_mixing = settings_.graph_mixing});
    counts_.count_blocks_as_transfers();
    // All ranks of a call must take the same path.
    const int enqueues = settings_.follows_nccl && cuda::reaches_pageable_memory(*settings_.device) ? 1 : 0;
    enqueues_pageable_memory_ = std::ranges::min(oob.all_gather(enqueues)) != 0;
  }
  if (trace_) executor_.trace_to(&*trace_);
  settings_.interrupt = nullptr;
  if (!settings_.debug) return;
  const auto [all, topology, rendezvous] = bootstrap_.times();
  log(settings_,
      fmt::format(
          "{} of {} is ready: host memory by {}, GPU memory by {}{}. Init took {:.3f} s for the topology, "
          "{:.3f} s to meet the other ranks, and {:.3f} s for links and the GPU.",
          table().who(rank_), ranks_, links_.connection_manager() ? "the network" : "shm",
          engine_ ? engine_->transport() : "nothing",
          cpu_pressure() != host::CpuPressure::dedicated ? "; ranks outnumber cores" : "", topology.count(),
          rendezvous.count(), (all - topology - rendezvous).count()));
}

void Communicator::flush_trace() {
  if (trace_) trace_->flush();
}

Error Communicator::fail(const Error& error) {
  Error failure = watchdog().fail_all(error);
  // The caller is about to get back a buffer that a peer may be reading, so even an abort must fail them all.
  if (links_.has_zero_copy_sends())
    table().post(Error(tuttiRemoteError, fmt::format("{} gave up in the midst of a call: {}",
                                                     table().who(rank_), failure.what())));
  if (ConnectionManager* connection_manager = links_.connection_manager())
    connection_manager->revoke_user_buffers();
  exchange_news();
  return failure;
}

void Communicator::exchange_news() {
  if (ConnectionManager* connection_manager = links_.connection_manager())
    connection_manager->exchange_news();
}

Route Communicator::last_route() const {
  if (last_was_on_gpu_) return {engine_->last_algorithm(), engine_->transport()};
  const Algorithm* algorithm = last_host_algorithm_;
  return algorithm ? Route{algorithm->name, links_.names()} : Route{};
}

void Communicator::start(Operation operation, host::Task& task) {
  counts_.number(operation);
  resume(operation, task, {});
}

void Communicator::run(Operation& operation) {
  watchdog().check();
  counts_.number(operation);
  host::FastPath::Stop stop;
  if (const host::Plan* plan = executor_.try_fast_path(operation, cpu_pressure(), stop))
    return note_algorithm(plan->algorithm);
  run_general(operation, stop);
}

[[gnu::noinline]] void Communicator::run_general(const Operation& operation, host::FastPath::Stop stop) {
  PendingCall job{this};
  resume(operation, job.task, stop);
  progress({&job, 1});
}

void Communicator::resume(const Operation& operation, host::Task& task, host::FastPath::Stop stop) {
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
  poll_until([&](Seconds) { return !at_work() || watchdog().failure(); });
  exchange_news();
  if (const std::optional<Error> failure = watchdog().failure()) throw Error(*failure);
}

}  // namespace tutti
