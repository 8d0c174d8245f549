#include "src/board/roll.hpp"

#include <fmt/ranges.h>

#include <vector>

#include "src/board/diagnosis.hpp"
#include "src/bootstrap/secret.hpp"

namespace tutti {
namespace {

constexpr Seconds kShortestPeriod{0.3};
constexpr Seconds kTimeToAnswer{0.5};
constexpr std::size_t kMostNamed = 5;

// Between hosts every posting reaches every rank, so a large job posts seldom.
Seconds roll_period(const Board& board) {
  if (board.all_local()) return kShortestPeriod;
  return std::clamp(Seconds(1e-4) * board.ranks() * board.ranks(), kShortestPeriod, Seconds(30));
}

// `last` is null if it is not known.
std::string excuse(const Standing& standing, const Call* last, bool silent) {
  std::string text;
  if (last)
    text = last->number == 0 ? ", which has made no call" : ", whose last call was " + title_of(*last);
  if (silent)
    return text + fmt::format("{} does not answer, so it may be stopped", last ? " and which" : ", which");
  const Call& call = standing.stall.call;
  if (standing.stall.family == 0) return text;
  const bool names_peer = standing.elsewhere == 0 && !is_collective(call.kind);
  return text +
         fmt::format(" and {} waits{} in {}{}", standing.elsewhere != 0 ? "whose process" : "which",
                     standing.awaited < 0 || names_peer ? "" : fmt::format(" for rank {}", standing.awaited),
                     title_of(call), standing.elsewhere != 0 ? " of another communicator" : "");
}

}  // namespace

Roll::Roll(const Board& board, int rank) : board_(board), rank_(rank) { post(); }

void Roll::post() {
  posted_at_ = Clock::now();
  // After a failure the stall stays, so that all in a circle get to see it.
  if (posted_at_ - last_told_at_ > kShortestPeriod && !board_.failed()) {
    standing_.stall = {};
    standing_.awaited = -1;
  }
  ++standing_.edition;
  board_.post(rank_, standing_);
}

// Ranks that wait for each other need not wait for a roll too. This at most doubles the postings.
void Roll::volunteer(Seconds waited) {
  const Clock::time_point now = Clock::now();
  if (waited < kShortestPeriod || now - posted_at_ < waited || now - volunteered_at_ < roll_period(board_))
    return;
  volunteered_at_ = now;
  post();
}

void Roll::answer() {
  const std::lock_guard lock(mutex_);
  if (standing_.roll == board_.roll()) return;
  roll_before_ = std::exchange(standing_.roll, board_.roll());
  answered_at_ = Clock::now();
  post();
}

void Roll::post_totals(const CallTotals& totals) {
  const std::lock_guard lock(mutex_);
  standing_.totals = totals;
  post();
}

void Roll::vote(const Ballot& ballot) {
  const std::lock_guard lock(mutex_);
  standing_.ballot = ballot;
  post();
}

Ballot Roll::ballot() const {
  const std::lock_guard lock(mutex_);
  return standing_.ballot;
}

void Roll::wait(const Settings& settings, Patience& patience, const Call& call, int peer, bool on_gpu) {
  const bool report_is_near = patience.remaining(settings) < 3 * kTimeToAnswer;
  if (const Seconds waited = patience.waited(); waited > kShortestPeriod / 6) {
    const Seconds period = report_is_near ? kShortestPeriod : roll_period(board_);
    const std::lock_guard lock(mutex_);
    if ((report_is_near || waited > period) && Clock::now() - answered_at_ > period)
      board_.call_roll(standing_.roll + 1);
    if (on_gpu) volunteer(waited);
  }
  answer();
  patience.check(settings, [&] {
    return fmt::format("{}: rank {} is waiting for {}", title_of(call), rank_,
                       latecomers(call, peer, on_gpu));
  });
}

// The awaited peer may only be waiting in turn, so it is named only if nobody is known to be the cause.
std::string Roll::latecomers(const Call& call, int peer, bool on_gpu) const {
  std::unique_lock lock(mutex_);
  const std::uint32_t due = Clock::now() - answered_at_ > kTimeToAnswer ? standing_.roll : roll_before_;
  lock.unlock();
  std::vector<std::string> late;
  for (int rank = 0; rank < board_.ranks(); ++rank) {
    if (rank == rank_ || (!is_collective(call.kind) && rank != peer)) continue;
    const Standing standing = board_.standing(rank);
    const bool silent = standing.roll < due && board_.presence(rank) == Presence::present;
    const bool known = board_.is_local(rank) || (standing.roll > 0 && !silent);
    const Call& reached = on_gpu ? standing.on_gpu : standing.collective;
    const Call& last = on_gpu ? standing.on_gpu : standing.last;
    if (!silent && !(known && (!is_collective(call.kind) || precedes(reached.number, call.number)))) continue;
    late.push_back(board_.who(rank) + excuse(standing, known ? &last : nullptr, silent));
  }
  if (late.empty()) return peer == TUTTI_ANY_RANK ? "any rank" : board_.who(peer);
  if (const std::size_t all = late.size(); all > kMostNamed) {
    late.resize(kMostNamed);
    late.push_back(fmt::format("and {} more", all - kMostNamed));
  }
  return fmt::format("{}", fmt::join(late, "; "));
}

bool Roll::tell(const Wait& wait) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  const int weight = (wait.blocks ? 2 : 0) + (wait.elsewhere ? 0 : 1);
  if (standing_.stall != wait.stall) {
    // Of a group's waits only one may be part of a circle, so they take turns, in no fixed order.
    const bool has_turn =
        weight == weight_ && now - first_told_at_ > 5 * roll_period(board_) && random_word() % 8 == 0;
    if (weight <= weight_ && now - last_told_at_ < kShortestPeriod && !has_turn) return false;
    standing_.stall = wait.stall;
    standing_.awaited = wait.awaited;
    standing_.elsewhere = wait.elsewhere ? 1 : 0;
    first_told_at_ = now;
  }
  weight_ = weight;
  last_told_at_ = now;
  volunteer(now - first_told_at_);
  return true;
}

void Roll::vouch(std::uint64_t circle) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(standing_.vouched, circle) != circle) post();
}

void Roll::confirm(std::uint64_t circle) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(to_confirm_, circle) == circle && std::exchange(standing_.confirmed, circle) != circle)
    post();
}

}  // namespace tutti
