#include "src/health/status_query.hpp"

#include <fmt/ranges.h>

#include <vector>

#include "src/health/diagnosis.hpp"
#include "transport/socket/secret.hpp"

namespace tutti {
namespace {

constexpr Seconds kShortestPeriod{0.3};
constexpr Seconds kTimeToAnswer{0.5};
constexpr std::size_t kMostNamed = 5;

// Between hosts every posting reaches every rank, so a large job posts seldom.
Seconds roll_period(const StatusTable& table) {
  if (table.all_local()) return kShortestPeriod;
  return std::clamp(Seconds(1e-4) * table.ranks() * table.ranks(), kShortestPeriod, Seconds(30));
}

// `last` is null if it is not known.
std::string excuse(const RankStatus& status, const Call* last, bool silent) {
  std::string text;
  if (last)
    text = last->number == 0 ? ", which has made no call" : ", whose last call was " + title_of(*last);
  if (silent)
    return text + fmt::format("{} does not answer, so it may be stopped", last ? " and which" : ", which");
  const Call& call = status.stall.call;
  if (status.stall.comm_hash == 0) return text;
  const bool names_peer = status.elsewhere == 0 && !is_collective(call.kind);
  return text +
         fmt::format(" and {} waits{} in {}{}", status.elsewhere != 0 ? "whose process" : "which",
                     status.awaited < 0 || names_peer ? "" : fmt::format(" for rank {}", status.awaited),
                     title_of(call), status.elsewhere != 0 ? " of another communicator" : "");
}

}  // namespace

StatusQuery::StatusQuery(const StatusTable& table, int rank) : table_(table), rank_(rank) { post(); }

void StatusQuery::post() {
  posted_at_ = Clock::now();
  // After a failure the stall stays, so that all in a circle get to see it.
  if (posted_at_ - last_told_at_ > kShortestPeriod && !table_.failed()) {
    status_.stall = {};
    status_.awaited = -1;
  }
  ++status_.version;
  table_.post(rank_, status_);
}

// Ranks that wait for each other need not wait for a roll too. This at most doubles the postings.
void StatusQuery::volunteer(Seconds waited) {
  const Clock::time_point now = Clock::now();
  if (waited < kShortestPeriod || now - posted_at_ < waited || now - volunteered_at_ < roll_period(table_))
    return;
  volunteered_at_ = now;
  post();
}

void StatusQuery::answer() {
  const std::lock_guard lock(mutex_);
  if (status_.roll == table_.roll()) return;
  roll_before_ = std::exchange(status_.roll, table_.roll());
  answered_at_ = Clock::now();
  post();
}

void StatusQuery::post_totals(const CallTotals& totals) {
  const std::lock_guard lock(mutex_);
  status_.totals = totals;
  post();
}

void StatusQuery::vote(const ShrinkVote& ballot) {
  const std::lock_guard lock(mutex_);
  status_.ballot = ballot;
  post();
}

ShrinkVote StatusQuery::ballot() const {
  const std::lock_guard lock(mutex_);
  return status_.ballot;
}

void StatusQuery::wait(const Settings& settings, WaitTimer& timer, const Call& call, int peer, bool on_gpu) {
  const bool report_is_near = timer.remaining(settings) < 3 * kTimeToAnswer;
  if (const Seconds waited = timer.waited(); waited > kShortestPeriod / 6) {
    const Seconds period = report_is_near ? kShortestPeriod : roll_period(table_);
    const std::lock_guard lock(mutex_);
    if ((report_is_near || waited > period) && Clock::now() - answered_at_ > period)
      table_.call_roll(status_.roll + 1);
    if (on_gpu) volunteer(waited);
  }
  answer();
  timer.check(settings, [&] {
    return fmt::format("{}: rank {} is waiting for {}", title_of(call), rank_,
                       latecomers(call, peer, on_gpu));
  });
}

// The awaited peer may only be waiting in turn, so it is named only if nobody is known to be the cause.
std::string StatusQuery::latecomers(const Call& call, int peer, bool on_gpu) const {
  std::unique_lock lock(mutex_);
  const std::uint32_t due = Clock::now() - answered_at_ > kTimeToAnswer ? status_.roll : roll_before_;
  lock.unlock();
  std::vector<std::string> late;
  for (int rank = 0; rank < table_.ranks(); ++rank) {
    if (rank == rank_ || (!is_collective(call.kind) && rank != peer)) continue;
    const RankStatus status = table_.status(rank);
    const bool silent = status.roll < due && table_.state(rank) == RankState::present;
    const bool known = table_.is_local(rank) || (status.roll > 0 && !silent);
    const Call& reached = on_gpu ? status.on_gpu : status.collective;
    const Call& last = on_gpu ? status.on_gpu : status.last;
    if (!silent && !(known && (!is_collective(call.kind) || precedes(reached.number, call.number)))) continue;
    late.push_back(table_.who(rank) + excuse(status, known ? &last : nullptr, silent));
  }
  if (late.empty()) return peer == TUTTI_ANY_RANK ? "any rank" : table_.who(peer);
  if (const std::size_t all = late.size(); all > kMostNamed) {
    late.resize(kMostNamed);
    late.push_back(fmt::format("and {} more", all - kMostNamed));
  }
  return fmt::format("{}", fmt::join(late, "; "));
}

bool StatusQuery::tell(const Wait& wait) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  const int weight = (wait.blocks ? 2 : 0) + (wait.elsewhere ? 0 : 1);
  if (status_.stall != wait.stall) {
    // Of a group's waits only one may be part of a circle, so they take turns, in no fixed order.
    const bool has_turn =
        weight == weight_ && now - first_told_at_ > 5 * roll_period(table_) && random_word() % 8 == 0;
    if (weight <= weight_ && now - last_told_at_ < kShortestPeriod && !has_turn) return false;
    status_.stall = wait.stall;
    status_.awaited = wait.awaited;
    status_.elsewhere = wait.elsewhere ? 1 : 0;
    first_told_at_ = now;
  }
  weight_ = weight;
  last_told_at_ = now;
  volunteer(now - first_told_at_);
  return true;
}

void StatusQuery::vouch(std::uint64_t circle) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(status_.vouched, circle) != circle) post();
}

void StatusQuery::confirm(std::uint64_t circle) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(to_confirm_, circle) == circle && std::exchange(status_.confirmed, circle) != circle)
    post();
}

}  // namespace tutti
