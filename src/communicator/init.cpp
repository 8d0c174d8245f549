// Init, from the first contact between the ranks to a communicator that can take calls.
#include "src/bootstrap/bootstrap.hpp"
#include "src/communicator/communicator.hpp"
#include "src/communicator/oob.hpp"
#include "src/host/link_cost.hpp"

namespace tutti {
namespace {

Layout layout_of(const StatusTable& table) {
  std::vector<int> leaders;
  std::vector<Locality> localities;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    leaders.push_back(table.info(rank).leader);
    localities.push_back(table.info(rank).locality);
  }
  return Layout(leaders, localities);
}

// Returns how many ranks are picked, and on how many cores they may run.
template <typename Picks>
std::pair<int, int> ranks_and_cores(const StatusTable& table, const Picks& picks) {
  cpu_set_t cores{};
  int ranks = 0;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    if (!picks(table.info(rank))) continue;
    CPU_OR(&cores, &cores, &table.info(rank).cores);
    ++ranks;
  }
  return {ranks, CPU_COUNT(&cores)};
}

LinkCost network_cost(const StatusTable& table, const Profile& profile) {
  const auto slowest = [&](int PeerInfo::*speed) {
    int least = table.info(0).*speed;
    for (int rank = 1; rank < table.ranks(); ++rank) least = std::min(least, table.info(rank).*speed);
    return least;
  };
  return profile.between_hosts.value_or(
      host::link_cost_between(slowest(&PeerInfo::ethernet_megabits), slowest(&PeerInfo::rdma_megabits)));
}

}  // namespace

Communicator::Communicator(const BootstrapHandle& handle, int rank, int ranks, Settings settings)
    : secret_(handle.secret), rank_(rank), ranks_(ranks), settings_(std::move(settings)) {
  const WaitTimer age;
  // This outlasts the handler below, so that a peer sees this rank's error before it sees it hang up.
  Bootstrap bootstrap(handle, rank_, ranks_, settings_);
  try {
    init(handle, bootstrap, age);
  } catch (const std::exception& exception) {
    const Error error = error_of(exception);
    if (watchdog_) throw fail(error);
    if (table_) table_->fail(error);
    throw;
  }
}

void Communicator::init(const BootstrapHandle& handle, Bootstrap& bootstrap, const WaitTimer& age) {
  const SharedSettings& shared = settings_.shared;
  const Seconds topology_time = age.waited();

  // 1. Enter this rank in its host's status table. From then on its death is noticed.
  const bool may_need_network = handle.root || !shared.allows_shm || settings_.gpus_need_network();
  const std::shared_ptr<SharedPort> port = may_need_network ? SharedPort::open(settings_.listening) : nullptr;
  EventLoop& loop = EventLoop::get();
  const shm::Segment& segment = segment_.emplace(bootstrap.join_host());
  const StatusTable& table = table_.emplace(segment, rank_);
  table.claim(rank_, ranks_, bootstrap.own_info(table, loop, port.get()));
  Watchdog& watchdog =
      watchdog_.emplace(table, rank_, settings_, loop, handle.root ? port : nullptr, secret_);

  // 2. Learn of all other ranks, and connect to the few that will carry this rank's notices.
  bootstrap.await_all_ranks(segment, watchdog);
  bootstrap.check_peers(table);
  layout_ = layout_of(table);
  const Host host = layout_.host_with(rank_);
  LinkTable& links = links_.emplace(segment, StatusTable::bytes(ranks_) + CallCounts::table_bytes(host.size),
                                    table, layout_, rank_, settings_);
  if (links.needs_network()) {
    settings_.network.nearest_devices =
        topology::nearest_devices_here(bootstrap.affinity(), layout_.position_of(rank_) - host.first);
    links.connect(port, secret_, watchdog, settings_);
  }
  layout_.hosts() > 1 ? bootstrap.await_neighbours(watchdog) : watchdog.say_goodbye(Seconds(0));
  const Seconds bootstrap_time = age.waited() - topology_time;

  // 3. Set up the host path. Its links connect at their first use. Its costs follow from what all ranks know
  // alike.
  const auto [machine_ranks, machine_cores] =
      ranks_and_cores(table, [&](const PeerInfo& info) { return info.boot_id == table.info(rank_).boot_id; });
  crowding_.emplace(machine_ranks, machine_cores);
  const int cores = ranks_and_cores(table, [](const PeerInfo&) { return true; }).second;
  host::Executor& executor = executor_.emplace(
      links, rank_, layout_,
      host::link_cost_within(layout_, cores, links.shares_memory(), shared.profile.within_host),
      network_cost(table, shared.profile), shared.preferences, settings_.forced_copy);
  counts_.emplace(segment, table, layout_, rank_);

  // 4. Set up the GPU path, over the host path.
  if (table.all_have_gpus() && (shared.allows_cuda_links() || shared.networks != 0)) init_gpu();

  // 5. Start the trace, and let the watchdog see the whole communicator.
  if (!settings_.trace.empty()) {
    const int id = static_cast<int>(table.comm_hash() % 100'000) * 10'000 + rank_;
    executor.trace_to(&trace_.emplace(settings_.trace, id, ranks_, named(settings_, table.who(rank_))));
  }
  settings_.interrupt = nullptr;
  if (settings_.debug) {
    log(settings_,
        fmt::format("{} of {} is ready: host memory by {}, {}{}. Init took {:.3f} s for the "
                    "topology, {:.3f} s to meet "
                    "the other ranks, and {:.3f} s for links and the GPU.",
                    table.who(rank_), ranks_, links.needs_network() ? "the network" : "shm",
                    engine_ ? fmt::format("GPU memory by {}", engine_->transport()) : "no GPU",
                    cpu_pressure() != host::CpuPressure::dedicated ? "; ranks outnumber cores" : "",
                    topology_time.count(), bootstrap_time.count(),
                    (age.waited() - topology_time - bootstrap_time).count()));
  }
  watchdog.watch({.engine = engine_.get(), .all_delivered = [&links] {
                    return !links.connections() || links.connections()->collectives_delivered();
                  }});
}

void Communicator::init_gpu() {
  const SharedSettings& shared = settings_.shared;
  const int device = settings_.device.value_or(0);
  CommunicatorOob oob(*this);
  engine_ = cuda::make_engine(oob, {.device = device,
                                    .max_blocks = settings_.max_blocks,
                                    .preferences = shared.preferences,
                                    .layout = layout_,
                                    .tuning = shared.gpu_tuning,
                                    .between_gpus = shared.profile.between_gpus,
                                    .between_hosts = network_cost(table(), shared.profile),
                                    .allows_gpu_links = shared.allows_cuda_ipc,
                                    .allows_pinned_links = shared.allows_cuda_pinned,
                                    .graph_mixing = settings_.graph_mixing});
  counts().count_blocks_as_transfers();
  // All ranks of a call must take the same path.
  const int enqueues = settings_.follows_nccl && cuda::reaches_pageable_memory(device) ? 1 : 0;
  enqueues_pageable_memory_ = std::ranges::min(oob.all_gather(enqueues)) != 0;
}

Communicator::~Communicator() {
  watchdog().watch({});
  progress_thread_->stop();
}

}  // namespace tutti
