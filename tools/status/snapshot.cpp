#include "tools/status/snapshot.hpp"

#include <thread>

#include "src/settings/wait_timer.hpp"

namespace tutti::tools {
namespace {

// A rank goes on publishing a wait for a while after its end, so only one that outlasts this pause is real.
constexpr Seconds kBetweenQueries = timeouts::kStatusQuery + timeouts::kTick;

// One communicator's two status queries.
class Survey {
 public:
  explicit Survey(const CommunicatorTables& hosts)
      : hosts_(hosts), earlier_(hosts.front().table.ranks()), latest_(earlier_) {}

  void ask() {
    for (const HostTable& host : hosts_) query_ = std::max(query_, host.table.query());
    ++query_;
    if (first_query_ == 0) first_query_ = query_;
    for (const HostTable& host : hosts_) host.table.raise_query(query_);
    earlier_ = latest_;
  }

  // Returns true once every rank that can answer has done so.
  bool collect() {
    bool complete = true;
    for (int rank = 0; rank < std::ssize(latest_); ++rank) {
      if (latest_[rank].query >= query_) continue;
      const HostTable& host = host_of(rank);
      if (const auto published = host.table.published(rank)) latest_[rank] = published->record;
      complete = complete && (latest_[rank].query >= query_ || why_no_answer(host, rank));
    }
    return complete;
  }

  [[nodiscard]] CommunicatorSnapshot snapshot() const {
    CommunicatorSnapshot result{.hash = hosts_.front().table.comm_hash()};
    for (const HostTable& host : hosts_) {
      if (result.name.empty()) result.name = host.table.name();
      if (const auto failure = host.table.failure(); failure && !result.failure)
        result.failure = failure->what();
    }
    for (int rank = 0; rank < std::ssize(latest_); ++rank) result.ranks.push_back(snapshot_of(rank));
    return result;
  }

 private:
  static bool is_home(const StatusTable& table, int rank) {
    return table.state(rank) >= RankState::present && table.is_local(rank) && table.info(rank).pid != 0;
  }

  // Returns the table of the rank's own host, or else the one that has the latest news of it.
  [[nodiscard]] const HostTable& host_of(int rank) const {
    return *std::ranges::max_element(hosts_, {}, [&](const HostTable& host) {
      return std::tuple(is_home(host.table, rank), host.table.state(rank), host.table.status_version(rank));
    });
  }

  static std::optional<Activity> why_no_answer(const HostTable& host, int rank) {
    const StatusTable& table = host.table;
    const RankState state = table.state(rank);
    if (state < RankState::present) return state == RankState::absent ? Activity::absent : Activity::init;
    if (state == RankState::left) return Activity::left;
    if (state == RankState::failed || table.has_died_here(rank)) return Activity::failed;
    // A rank in another pid namespace has a pid that may be a stranger's here.
    const int pid = table.info(rank).pid;
    if (table.is_local(rank) && host.pids.contains(pid) && is_stopped(pid)) return Activity::stopped;
    return std::nullopt;
  }

  [[nodiscard]] Activity activity_of(const HostTable& host, int rank, Seconds waited) const {
    if (const std::optional<Activity> reason = why_no_answer(host, rank)) return *reason;
    const RankStatus& status = latest_[rank];
    // During init, a query may not yet reach other hosts.
    if (!host.table.admitted()) return Activity::init;
    if (status.query < first_query_) return Activity::silent;
    if (status.members.members != 0) return Activity::shrinking;
    if (host.table.state(rank) == RankState::revoked) return Activity::revoked;
    return activity_between(earlier_[rank].query < first_query_ ? status : earlier_[rank], status, waited);
  }

  [[nodiscard]] RankSnapshot snapshot_of(int rank) const {
    const HostTable& host = host_of(rank);
    const StatusTable& table = host.table;
    const WaitRecord& wait = latest_[rank].wait;
    const Seconds waited =
        Seconds(std::chrono::system_clock::now().time_since_epoch()) - Seconds(1e-3) * wait.since_ms;
    RankSnapshot result{.activity = activity_of(host, rank, waited)};
    if (table.state(rank) < RankState::present) return result;
    result.host = table.info(rank).host.data();
    result.pid = table.info(rank).pid;
    if (is_home(table, rank)) {
      result.progress = table.live_status(rank).progress;
    } else if (latest_[rank].query != 0) {
      result.progress = latest_[rank].progress;
    }
    if (result.activity == Activity::waiting || result.activity == Activity::elsewhere) {
      result.wait = wait;
      if (wait.peer >= table.ranks()) result.wait.peer = -1;
      // Another host's clock may be ahead.
      result.waited_seconds = std::max(waited.count(), 0.0);
    }
    return result;
  }

  const CommunicatorTables& hosts_;
  std::vector<RankStatus> earlier_;
  std::vector<RankStatus> latest_;
  std::uint32_t first_query_ = 0;
  std::uint32_t query_ = 0;
};

void query_all(std::vector<Survey>& surveys) {
  for (Survey& survey : surveys) survey.ask();
  poll_until([&](Seconds waited) {
    return std::ranges::count_if(surveys, &Survey::collect) == std::ssize(surveys) ||
           waited > timeouts::kStatusCommand;
  });
}

}  // namespace

std::vector<CommunicatorSnapshot> take_snapshots(const std::vector<CommunicatorTables>& communicators) {
  if (communicators.empty()) return {};
  std::vector<Survey> surveys(communicators.begin(), communicators.end());
  query_all(surveys);
  std::this_thread::sleep_for(kBetweenQueries);
  query_all(surveys);
  std::vector<CommunicatorSnapshot> snapshots(surveys.size());
  std::ranges::transform(surveys, snapshots.begin(), &Survey::snapshot);
  return snapshots;
}

Activity activity_between(const RankStatus& earlier, const RankStatus& later, Seconds waited) {
  const CallProgress& before = earlier.progress;
  const CallProgress& after = later.progress;
  const bool has_called =
      before.last != after.last || before.on_gpu != after.on_gpu || before.bytes != after.bytes;
  // A group's waits take turns in the status, so a new id need not be a new wait.
  const WaitRecord& wait = later.wait;
  if (wait.id != 0 && (wait.id == earlier.wait.id || (!has_called && waited > kBetweenQueries)))
    return wait.elsewhere != 0 ? Activity::elsewhere : Activity::waiting;
  return has_called || wait.id != 0 || earlier.wait.id != 0 ? Activity::running : Activity::outside;
}

}  // namespace tutti::tools
