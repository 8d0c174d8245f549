#include "src/communicator/roll.hpp"

#include <fmt/ranges.h>

#include <vector>

#include "src/communicator/diagnosis.hpp"

namespace tutti {
namespace {

constexpr Seconds kShortestPeriod{0.3};
constexpr Seconds kTimeToAnswer{0.5};
constexpr std::size_t kMostNamed = 5;

// Every answer reaches every rank, so a large job asks seldom.
Seconds roll_period(int ranks) {
  return std::clamp(Seconds(1e-4) * ranks * ranks, kShortestPeriod, Seconds(30));
}

// `last` is null if it is not known.
std::string excuse(const Call* last, bool silent) {
  std::string text;
  if (last)
    text = last->number == 0 ? ", which has made no call" : ", whose last call was " + title_of(*last);
  if (silent)
    text += fmt::format("{} does not answer, so it may be stopped", last ? " and which" : ", which");
  return text;
}

struct Stall {
  Party waiter;
  Party kept_waiting;
};

// The ranks that wait for each other, from `rank` on, if that leads back to it.
std::vector<Stall> circle_through(const Board& board, int rank) {
  std::vector<Stall> circle;
  for (int next = rank; std::ssize(circle) < board.ranks();) {
    const Standing standing = board.standing(next).value_or(Standing{});
    if (standing.awaited < 0 || standing.awaited >= board.ranks()) break;
    circle.push_back({{next, standing.stalled}, standing.kept_waiting});
    next = standing.awaited;
    if (next == rank) return circle;
  }
  return {};
}

Error deadlock(const Board& board, const std::vector<Stall>& circle) {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < circle.size() && parts.size() < kMostNamed; ++i) {
    const Party& waiter = circle[i].waiter;
    if (i == 0 || waiter.call != circle[i - 1].waiter.call)
      parts.push_back(fmt::format("{} is in {}", board.who(waiter.rank), title_of(waiter.call)));
  }
  return {tuttiInvalidUsage,
          fmt::format("deadlock: {}, and each waits for the next. Every rank must make its calls in the same "
                      "order; put sends and receives that depend on each other in one group.",
                      fmt::join(parts, ", "))};
}

}  // namespace

Roll::Roll(const Board& board, int rank) : board_(board), rank_(rank) { post(); }

void Roll::post() {
  if (Clock::now() - stalled_at_ > kShortestPeriod) standing_.awaited = -1;
  ++standing_.edition;
  board_.post(rank_, standing_);
}

void Roll::answer() {
  const std::lock_guard lock(mutex_);
  if (standing_.roll == board_.roll()) return;
  roll_before_ = std::exchange(standing_.roll, board_.roll());
  answered_at_ = Clock::now();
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
  const Seconds period = report_is_near ? kShortestPeriod : roll_period(board_.ranks());
  if (patience.waited() > (report_is_near ? period / 6 : period)) {
    const std::lock_guard lock(mutex_);
    if (Clock::now() - answered_at_ > period) board_.call_roll(standing_.roll + 1);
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
    const Standing standing = board_.standing(rank).value_or(Standing{});
    const bool silent = standing.roll < due && board_.presence(rank) == Presence::present;
    const bool known = board_.is_local(rank) || (standing.roll > 0 && !silent);
    const Call& reached = on_gpu ? standing.on_gpu : standing.collective;
    const Call& last = on_gpu ? standing.on_gpu : standing.last;
    if (!silent && !(known && (!is_collective(call.kind) || precedes(reached.number, call.number)))) continue;
    late.push_back(board_.who(rank) + excuse(known ? &last : nullptr, silent));
  }
  if (late.empty()) return peer == TUTTI_ANY_RANK ? "any rank" : board_.who(peer);
  if (const std::size_t all = late.size(); all > kMostNamed) {
    late.resize(kMostNamed);
    late.push_back(fmt::format("and {} more", all - kMostNamed));
  }
  return fmt::format("{}", fmt::join(late, "; "));
}

// The standings are of different moments. So each rank in the circle vouches that it is stalled short of the
// call that the one before it needs, which is a fact about the program and true at any moment.
void Roll::look_for_deadlock(const Call& call, int peer,
                             const std::function<bool(const Party&)>& has_matched) {
  const std::lock_guard lock(mutex_);
  stalled_at_ = Clock::now();
  if (std::exchange(standing_.stalled, call) != call) standing_.kept_waiting = {};
  standing_.awaited = peer;

  const std::vector<Stall> circle = circle_through(board_, rank_);
  if (circle.size() < 2 || circle.front().waiter.call != call) return;
  const Party& before = circle.back().waiter;
  const bool together = is_collective(call.kind) && before.call == call;
  if (standing_.kept_waiting != before && (together || !has_matched(before))) {
    standing_.kept_waiting = before;
    post();
  }
  bool has_transfer = false;
  for (std::size_t i = 0; i < circle.size(); ++i) {
    if (circle[(i + 1) % circle.size()].kept_waiting != circle[i].waiter) return;
    has_transfer |= !is_collective(circle[i].waiter.call.kind);
  }
  if (has_transfer) throw deadlock(board_, circle);
}

}  // namespace tutti
