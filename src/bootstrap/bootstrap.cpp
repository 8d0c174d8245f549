#include "src/bootstrap/bootstrap.hpp"

#include "src/bootstrap/host_leader.hpp"
#include "src/health/diagnosis.hpp"
#include "src/host/backoff.hpp"
#include "transport/nic_speed.hpp"
#include "transport/socket/process.hpp"
#include "tutti/detail/core/digest.hpp"
#include "tutti/detail/os/out_of_memory.hpp"

namespace tutti {
namespace {

// Passes the time between a starting rank's looks at the status table. The ranks may outnumber the cores.
class InitWait {
 public:
  explicit InitWait(Doorbell& doorbell) : doorbell_(doorbell) {}
  InitWait(const InitWait&) = delete;
  ~InitWait() { doorbell_.disarm(); }

  void pause() {
    if (!backoff_.pause()) doorbell_.armed() ? doorbell_.sleep(backoff_.waited()) : doorbell_.arm();
  }

 private:
  Doorbell& doorbell_;
  host::Backoff backoff_{host::CpuPressure::oversubscribed};
};

topology::Affinity own_affinity(const Settings& settings) {
  topology::Affinity rank{.gpu = settings.device ? cuda::pci_bus_id(*settings.device) : ""};
  sched_getaffinity(0, sizeof rank.cores, &rank.cores);
  return rank;
}

// The bindings stop compiling when a setting is added.
std::uint64_t settings_digest(const SharedSettings& shared) {
  const auto& [preferences, networks, allows_shm, allows_cuda_ipc, allows_cuda_pinned, profile, gpu_tuning] =
      shared;
  const auto& [excluded] = preferences;
  const auto& [within_host, between_hosts, between_gpus] = profile;
  const auto& [blocks, threads, teams, slot_bytes, ll_bytes, tile_bytes, legacy_ipc] = gpu_tuning;
  std::string text =
      fmt::format("{} {} {} {} {}", excluded, networks, allows_shm, allows_cuda_ipc, allows_cuda_pinned);
  for (const std::uint32_t parameter : {blocks, threads, teams, slot_bytes, ll_bytes, tile_bytes, legacy_ipc})
    text += fmt::format(" {}", parameter);
  for (const std::optional<LinkCost>& link_cost : {within_host, between_hosts, between_gpus})
    text += link_cost ? fmt::format(" {} {} {}", link_cost->hop_ns, link_cost->message_ns, link_cost->byte_ns)
                      : " none";
  return digest_of(text);
}

// Ranks with one host name and network namespace have different leaders only if their users differ. The
// lowest of them says so, once in its process.
void report_other_users(const StatusTable& table, int own_rank, const Settings& settings) {
  struct Reported {
    bool other_users = false;
  };
  const PeerInfo& own = table.info(own_rank);
  for (int rank = 0; rank < table.ranks(); ++rank) {
    const PeerInfo& info = table.info(rank);
    if (info.host != own.host || info.endpoint.netns_id != own.endpoint.netns_id) continue;
    if (rank < own_rank) return;
    if (info.leader == own.leader) continue;
    if (std::exchange(PerProcess<Reported>()->other_users, true)) return;
    return log(
        settings,
        fmt::format("rank {} and rank {} are on one host but run as different users, so they use the "
                    "network, which is slower than shared memory. Run them as one user to share memory.",
                    own_rank, rank));
  }
}

std::string describe_absent(const StatusTable& table) {
  std::vector<int> absent;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    if (table.state(rank) < RankState::present) absent.push_back(rank);
  }
  return absent.empty() ? table.who(table.leader()) + ", or another host, to finish the bootstrap"
                        : list_ranks(absent);
}

}  // namespace

Bootstrap::Bootstrap(const BootstrapHandle& handle, int rank, int ranks, const Settings& settings)
    : handle_(handle), rank_(rank), ranks_(ranks), settings_(settings), affinity_(own_affinity(settings)) {}

shm::Segment Bootstrap::join_host() {
  const Secret secret = handle_.secret.derive("host " + settings_.host_id);
  const auto waiting = [&] { check_wait(nullptr, [] { return "its host's leader to share the segment"; }); };
  for (;; waiting(), sched_yield()) {
    if ((server_ = FdServer::open(secret)))
      return StatusTable::create(ranks_, rank_, digest_of(handle_.secret.public_name()), settings_.name);
    try {
      ConnectResult result = receive_fd(secret, rank_, waiting);
      lost_leader_.clear();
      to_leader_ = std::move(result.socket);
      return shm::Segment(std::move(result.attachment));
    } catch (const Unreachable& unreachable) {
      if (unreachable.ever_connected) lost_leader_ = unreachable.tried;
    }
  }
}

PeerInfo Bootstrap::own_info(const StatusTable& table, const EventLoop& loop, const SharedPort* port) const {
  PeerInfo info{.pid = getpid(),
                .process = own_process(),
                .leader = table.leader(),
                .has_gpu = settings_.device ? 1U : 0U,
                .node = digest_with(loop.id(), digest_of(settings_.host_id)),
                .boot_id = own_boot_id(),
                .settings_digest = settings_digest(settings_.shared),
                .cores = affinity_.cores,
                .locality = locality_,
                .endpoint = port ? port->endpoint() : Endpoint{}};
  if (port && settings_.shared.allows_network("tcp"))
    info.ethernet_megabits = ethernet_megabits(info.endpoint.offered(), interfaces());
  if (port && settings_.shared.allows_network("rdma")) info.rdma_megabits = rdma_megabits(settings_.network);
  if (settings_.host_id.copy(info.host.data(), info.host.size() - 1) == 0)
    gethostname(info.host.data(), info.host.size() - 1);
  std::string text;
  for (const auto& [name, value] : settings_.shared_as_given)
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  (text.empty() ? "the defaults" : text).copy(info.settings_text.data(), info.settings_text.size() - 1);
  return info;
}

void Bootstrap::await_all_ranks(const shm::Segment& segment, Watchdog& watchdog) {
  const StatusTable& table = watchdog.status().table();
  to_leader_ = Descriptor();  // this wakes the leader
  std::optional<HostLeader> leader;
  if (server_) leader.emplace(handle_, std::move(*server_), segment, watchdog, settings_);
  for (InitWait wait(table.doorbells()[rank_]);; wait.pause()) {
    // Read in this order, a failure in a quick rank's first call is not taken for one of init.
    const bool failed = table.failed();
    // The leader may be another process, so a race detector needs each rank's state acquired here too.
    const bool admitted = table.admitted() && table.all_present();
    if (!leader || leader->finished()) {
      if (admitted) return;
      if (failed) watchdog.check();
    }
    try {
      if (!admitted && !failed) check_wait(&table, [&] { return describe_absent(table); });
    } catch (const std::exception& error) {
      watchdog.fail(error_of(error));
      if (table.admitted()) throw;
    }
  }
}

void Bootstrap::check_wait(const StatusTable* table, const std::function<std::string()>& describe) {
  // Meanwhile this rank has tried again, so that the root has had its chance to say which rank that was.
  if (leader_lost_.outlasted(!lost_leader_.empty(), timeouts::kNoticeDelay)) {
    fail(tuttiRemoteError, "init: the leader of rank {}'s host has died or given up. Tried {}.", rank_,
         lost_leader_);
  }
  // Once all are here, a member may have finished this bootstrap and rightly left the old communicator.
  const auto lacks_ranks = [&] { return !table || !table->all_present(); };
  try {
    if (handle_.check_members && lacks_ranks()) handle_.check_members();
  } catch (const Error&) {
    if (lacks_ranks()) throw;
  }
  timer_.check(settings_, [&] { return fmt::format("init: rank {} is waiting for {}", rank_, describe()); });
}

// Every rank compares the same settings, so all fail alike.
void Bootstrap::check_peers(const StatusTable& table) const {
  for (int rank = 0; rank < ranks_; ++rank) {
    const PeerInfo& info = table.info(rank);
    if (info.settings_digest != table.info(0).settings_digest) {
      fail(tuttiInvalidUsage, "init: {} has {}, {} has {}. Give every rank the same settings.", table.who(0),
           table.info(0).settings_text.data(), table.who(rank), info.settings_text.data());
    }
    // The kernel has vouched for the user of each rank that shares the segment, and for no other.
    if (handle_.local_only && !table.is_local(rank)) {
      fail(tuttiInvalidUsage,
           "init: rank {} belongs to a job on one host, which admits only its own user there, "
           "but {} is another user's or on another host. "
           "To admit it, give every rank, and the process that makes the id, the same TUTTI_SECRET.",
           rank_, table.who(rank));
    }
  }
  if (settings_.shared.allows_shm) report_other_users(table, rank_, settings_);
}

void Bootstrap::await_neighbours(Watchdog& watchdog) {
  const StatusTable& table = watchdog.status().table();
  watchdog.loop().wake();
  std::vector<int> awaited;
  const auto is_ready = [&] {
    const EventLoop::Lock held = watchdog.loop().lock();
    const Gossip* gossip = watchdog.gossip();
    if (gossip) awaited = gossip->awaited_neighbours();
    return !gossip || gossip->is_ready();
  };
  // A failure may be that of a quick rank's first call, and this rank may yet be needed for a shrink.
  Debounce failed;
  for (InitWait wait(table.doorbells()[rank_]); !is_ready(); wait.pause()) {
    if (failed.outlasted(table.failed(), timeouts::kNoticeDelay)) return;
    timer_.check(settings_, [&] {
      return fmt::format("init: rank {} is waiting for {} to answer", rank_, list_ranks(awaited, &table));
    });
  }
}

}  // namespace tutti
