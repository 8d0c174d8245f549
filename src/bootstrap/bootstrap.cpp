#include "src/bootstrap/bootstrap.hpp"

#include "cuda/engine.hpp"
#include "include/tutti/detail/os/out_of_memory.hpp"
#include "src/bootstrap/root_client.hpp"
#include "src/health/diagnosis.hpp"
#include "src/host/backoff.hpp"
#include "transport/socket/process.hpp"

namespace tutti {
namespace {

// After a failure the segment is handed out a little longer, so that ranks on their way learn of it.
constexpr std::chrono::milliseconds kFounderLinger{300};

struct Reported {
  bool other_users = false;
};

topology::Affinity own_affinity(const Settings& settings) {
  topology::Affinity rank{.gpu = settings.device ? cuda::pci_bus_id(*settings.device) : ""};
  sched_getaffinity(0, sizeof rank.cores, &rank.cores);
  return rank;
}

// The bindings stop compiling when a term is added.
std::uint64_t digest_of(const SharedSettings& shared) {
  const auto& [preferences, networks, allows_shm, allows_cuda_ipc, allows_cuda_pinned, profile, gpu_tuning] =
      shared;
  const auto& [excluded] = preferences;
  const auto& [within_host, between_hosts, between_gpus] = profile;
  const auto& [blocks, threads, teams, slot_bytes, ll_bytes, tile_bytes, legacy_ipc] = gpu_tuning;
  std::string text =
      fmt::format("{} {} {} {} {}", excluded, networks, allows_shm, allows_cuda_ipc, allows_cuda_pinned);
  for (const std::uint32_t parameter : {blocks, threads, teams, slot_bytes, ll_bytes, tile_bytes, legacy_ipc})
    text += fmt::format(" {}", parameter);
  for (const std::optional<LinkCost>& fabric : {within_host, between_hosts, between_gpus})
    text += fabric ? fmt::format(" {} {} {}", fabric->hop_ns, fabric->message_ns, fabric->byte_ns) : " none";
  return tutti::digest_of(text);
}

host::CpuPressure cpu_pressure_on(const StatusTable& table, std::uint64_t kernel) {
  cpu_set_t cores{};
  int ranks = 0;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    const PeerInfo& info = table.slot(rank).info;
    if (info.kernel != kernel) continue;
    CPU_OR(&cores, &cores, &info.cores);
    ++ranks;
  }
  return host::cpu_pressure_for(ranks, CPU_COUNT(&cores));
}

Layout layout_on(const StatusTable& table) {
  std::vector<int> founders;
  std::vector<Locality> localities;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    founders.push_back(table.slot(rank).info.leader);
    localities.push_back(table.slot(rank).info.locality);
  }
  return Layout(founders, localities);
}

}  // namespace

Bootstrap::Bootstrap(const BootstrapHandle& ticket, int rank, int ranks, const Settings& settings)
    : rank_(rank), settings_(settings), affinity_(own_affinity(settings)) {
  if (ticket.root || !settings.shared.allows_shm || settings.gpus_need_network())
    listener_ = listen_on_tcp(settings.listening);
  enter(ticket, ranks);
  for (host::Backoff backoff(table_->doorbells()[rank], host::CpuPressure::oversubscribed);;
       backoff.pause()) {
    // Read in this order, a failure in a quick rank's first call is not taken for one of init.
    const bool failed = table_->failed();
    // The founder may be another process, so a race detector needs each slot acquired here too.
    if (table_->admitted() && table_->all_seated()) break;
    if (failed) give_up();
    check_arrivals();
  }
  meeting_time_ = timer_.waited();
  compare_cards();
  if (ticket.local_only) refuse_other_hosts();
  report_other_users();
  layout_ = layout_on(*table_);
  cpu_pressure_ = cpu_pressure_on(*table_, table_->slot(rank).info.kernel);
}

// Other hosts may be past init. They must find the dead rank's port closed before this one's, or they would
// blame this rank.
void Bootstrap::give_up() {
  if (rank_ != table_->leader() && table_->all_seated() && !table_->all_local())
    std::this_thread::sleep_for(kFounderLinger);
  watchdog_->check();
}

std::vector<std::string> Bootstrap::nearest_devices() const {
  const int turn = layout_.position_of(rank_) - layout_.host_with(rank_).first;
  return topology::nearest_devices_here(affinity_, turn);
}

void Bootstrap::enter(const BootstrapHandle& ticket, int ranks) {
  const Secret secret = ticket.secret.derive("host " + settings_.host_id);
  const auto waiting = [&] {
    miss_founder();
    timer_.check(settings_, [&] {
      return fmt::format("init: rank {} is waiting for the first rank of its host to let it in", rank_);
    });
  };
  for (;; waiting(), sched_yield()) {
    if (std::optional<FdServer> fd_server = FdServer::open(secret)) {
      segment_.emplace(anonymous_memory(StatusTable::bytes(ranks)));
      StatusTable::prepare(*segment_, ranks, rank_);
      take_seat(ranks);
      return found(*fd_server, ticket);
    }
    // Hanging up, after taking the slot, wakes the founder.
    try {
      ConnectResult answer = receive_fd(secret, rank_, waiting);
      lost_founder_.clear();
      segment_.emplace(std::move(answer.attachment));
      return take_seat(ranks);
    } catch (const Unreachable& unreachable) {
      if (unreachable.ever_connected) lost_founder_ = unreachable.tried;
    }
  }
}

PeerInfo Bootstrap::own_card() const {
  PeerInfo info{.pid = getpid(),
                .process = own_process(),
                .leader = table_->leader(),
                .has_gpu = settings_.device ? 1U : 0U,
                .kernel = own_boot_id(),
                .shared = digest_of(settings_.shared),
                .cores = affinity_.cores,
                .locality = locality_,
                .endpoint = listener_.endpoint};
  if (settings_.host_id.copy(info.host.data(), info.host.size() - 1) == 0)
    gethostname(info.host.data(), info.host.size() - 1);
  std::string shared;
  for (const auto& [name, value] : settings_.shared_as_given)
    shared += fmt::format("{}{}={}", shared.empty() ? "" : " ", name, value);
  (shared.empty() ? "the defaults" : shared).copy(info.settings_text.data(), info.settings_text.size() - 1);
  return info;
}

void Bootstrap::take_seat(int ranks) {
  table_.emplace(*segment_, rank_);
  try {
    table_->claim(rank_, ranks, own_card());
    watchdog_.emplace(*table_, rank_, settings_);
  } catch (const Error& error) {
    table_->post(error);
    throw;
  }
}

void Bootstrap::found(FdServer& fd_server, const BootstrapHandle& ticket) {
  RootClient root_client(ticket, *table_);
  Debounce ended;
  for (Waits waits;; waits.sleep()) {
    try {
      fd_server.step(segment_->descriptor(), waits);
      look_for_early_deaths(fd_server);
      const bool hosts_know = root_client.step(waits);
      if (!table_->failed() && table_->all_seated() && (hosts_know || table_->all_local())) table_->admit();
      if (table_->admitted() && hosts_know) return;
      if (!table_->failed()) check_arrivals();
    } catch (const std::exception& error) {
      if (table_->admitted()) return;
      watchdog_->fail_all(error_of(error));
    }
    if (ended.outlasted(table_->failed() || table_->admitted(), kFounderLinger)) return;
  }
}

// Such a rank has no lifeline yet.
void Bootstrap::look_for_early_deaths(FdServer& fd_server) {
  for (const int rank : fd_server.take_disconnected()) {
    if (rank >= 0 && rank < table_->ranks() && table_->state(rank) < RankState::present)
      fail(tuttiRemoteError,
           "init: rank {} died or gave up as it was joining. Look for the cause in its output.", rank);
  }
  if (!table_->admitted()) miss_founder();
}

// Meanwhile this rank tries again, so that the hub has its chance to say who that was.
void Bootstrap::miss_founder() {
  if (!founder_lost_.outlasted(!lost_founder_.empty())) return;
  fail(tuttiRemoteError, "init: the rank that was letting rank {} in has died or given up. Tried {}.", rank_,
       lost_founder_);
}

void Bootstrap::check_arrivals() try {
  timer_.check(settings_,
               [&] { return fmt::format("init: rank {} is waiting for {}", rank_, absentees(*table_)); });
} catch (const Error& error) {
  throw watchdog_->fail_all(error);
}

// Every rank makes the same comparisons, so all fail alike.
void Bootstrap::compare_cards() const {
  const PeerInfo& first = table_->slot(0).info;
  for (int rank = 1; rank < table_->ranks(); ++rank) {
    const PeerInfo& info = table_->slot(rank).info;
    if (info.shared == first.shared) continue;
    fail(tuttiInvalidUsage, "init: {} has {}, {} has {}. Give every rank the same settings.", table_->who(0),
         first.settings_text.data(), table_->who(rank), info.settings_text.data());
  }
}

// The kernel has vouched for the user of each rank that shares the segment, and for no other.
void Bootstrap::refuse_other_hosts() {
  for (int rank = 0; rank < table_->ranks(); ++rank) {
    if (table_->slot(rank).info.leader == table_->leader()) continue;
    throw watchdog_->fail_all(
        Error(tuttiInvalidUsage,
              fmt::format(
                  "init: rank {} belongs to a job on one host, which admits only its own user there, but {} "
                  "is another user's or on another host. To admit it, give every rank, and the process "
                  "that makes the id, the same TUTTI_SECRET.",
                  rank_, table_->who(rank))));
  }
}

// Ranks with one host name and network namespace have different founders only if their users differ. The
// lowest of them says so, once in its process.
void Bootstrap::report_other_users() const {
  if (!settings_.shared.allows_shm) return;
  const PeerInfo& own = table_->slot(rank_).info;
  for (int rank = 0; rank < table_->ranks(); ++rank) {
    const PeerInfo& info = table_->slot(rank).info;
    if (info.host != own.host || info.endpoint.netns_id != own.endpoint.netns_id) continue;
    if (rank < rank_) return;
    if (info.leader == own.leader) continue;
    if (std::exchange(PerProcess<Reported>()->other_users, true)) return;
    return log(
        settings_,
        fmt::format("rank {} and rank {} are on one host but run as different users, so they use the "
                    "network, which is slower than shared memory. Run them as one user to share memory.",
                    rank_, rank));
  }
}

}  // namespace tutti
