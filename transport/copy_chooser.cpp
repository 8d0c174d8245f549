#include "transport/copy_chooser.hpp"

#include <algorithm>

namespace tutti {
namespace {

constexpr std::uint64_t kNever = UINT64_MAX;
// Trials are at least this far apart, so that reading the clock costs small copies little.
constexpr std::uint64_t kBytesBetweenTrials = 128 << 10;
// No cache keeps a call of this size until the next.
constexpr std::uint64_t kLargerThanAnyCache = 32 << 20;
// A rival must be this much faster, or noise would change the method all the time.
constexpr double kWinningRatio = 0.96;
// A rival that has lost waits for a multiple of its trial's length, which these two bound.
constexpr std::uint64_t kLeastWait = 100;
constexpr std::uint64_t kLongestWait = 300;
// A trial that runs a whole call untimed comes only after this many.
constexpr std::uint64_t kCallsBeforeWarmUp = 25;
// A method that gains from the caches is judged only after this many calls have filled them.
constexpr std::uint64_t kCallsToFillCaches = 2;

// How many bytes a rival copies before it is timed, so that the caches reach their steady state.
std::uint64_t bytes_to_settle(CopyMethod best, CopyMethod rival, std::uint64_t bytes) {
  // Swap buffers must first go to the peer and back.
  if (rival == CopyMethod::swap) return 4 * bytes;
  // Streaming has left the destination in no cache. A FIFO cycles through eight messages, or through two
  // slots of 128 KiB if the messages are small.
  if (best == CopyMethod::stream && rival != CopyMethod::single)
    return std::max<std::uint64_t>(8 * bytes, 256 << 10);
  return 0;
}

// Two sorts of copy may alternate, as in a two-shot all-reduce. Of each this takes the one that was disturbed
// least.
double typical(const std::array<double, CopyChooser::kTimedCopies>& costs) {
  return std::min(costs[0], costs[2]) + std::min(costs[1], costs[3]);
}

}  // namespace

CopyChooser::CopyChooser(CopyMethods methods, CopyMethods caching, CopyMethod first)
    : best_((methods & bit_of(first)) != 0 ? first : static_cast<CopyMethod>(std::countr_zero(methods))),
      caching_(caching) {
  for (std::size_t method = 0; method < due_.size(); ++method)
    due_.at(method) = (methods >> method & 1) != 0 ? kBytesBetweenTrials : kNever;
  due(best_) = kNever;
  next_trial_ = std::ranges::min(due_);
}

CopyChoice CopyChooser::next_in_trial(std::size_t bytes, std::uint64_t call_bytes) {
  if (!trial_) {
    const auto rival = static_cast<CopyMethod>(std::ranges::min_element(due_) - due_.begin());
    const bool rival_caches = (caching_ & bit_of(rival)) != 0;
    const bool caches_matter =
        rival_caches != ((caching_ & bit_of(best_)) != 0) && call_bytes < kLargerThanAnyCache;
    // A trial that warms the caches up is long, so it waits until the calls have shown that they repeat.
    const std::uint64_t earliest = (rival_caches ? kCallsBeforeWarmUp : kCallsToFillCaches) * call_bytes;
    if (caches_matter && copied_ < earliest) {
      due(rival) = earliest;
      next_trial_ = std::ranges::min(due_);
      return {best_};
    }
    trial_ = Trial{rival, caches_matter && rival_caches ? call_bytes : bytes_to_settle(best_, rival, bytes)};
  }
  Trial& trial = *trial_;
  if (trial.chosen == 2 * kTimedCopies) return {best_};
  if (trial.chosen < kTimedCopies) {
    ++trial.chosen;
    return {best_, true};
  }
  trial.rival_bytes += bytes;
  const bool timed = trial.untimed_bytes == 0;
  trial.untimed_bytes -= std::min<std::uint64_t>(trial.untimed_bytes, bytes);
  trial.chosen += timed ? 1 : 0;
  return {trial.rival, timed};
}

void CopyChooser::record(CopyMethod method, std::chrono::nanoseconds cost, std::size_t bytes) {
  if (!trial_) return;
  Trial& trial = *trial_;
  const std::size_t side = method == best_ ? 0 : 1;
  trial.byte_costs.at(side).at(trial.recorded.at(side)++) =
      static_cast<double>(cost.count() + 1) / static_cast<double>(bytes);
  if (std::ranges::min(trial.recorded) < kTimedCopies) return;

  const double ratio = typical(trial.byte_costs[1]) / typical(trial.byte_costs[0]);
  const std::uint64_t length = std::max(trial.rival_bytes, kBytesBetweenTrials / 4);
  if (ratio < kWinningRatio) {
    // An interrupt may have decided the trial, so the loser soon gets another.
    due(best_) = copied_ + 2 * length;
    best_ = trial.rival;
    due(best_) = kNever;
  } else {
    // The wait has a limit for the same reason. The first copies also fault their pages in, so it starts
    // short.
    const auto multiple =
        static_cast<std::uint64_t>(std::clamp<double>(200 * (ratio - 1), kLeastWait, kLongestWait));
    due(trial.rival) = copied_ + std::min(length * multiple, 3 * copied_);
  }
  // The best method first refills the caches that the rival has emptied.
  next_trial_ = std::max(std::ranges::min(due_), copied_ + std::max(trial.rival_bytes, kBytesBetweenTrials));
  trial_.reset();
}

void CopyChoosers::look_up(std::uint32_t key, CopyMethods methods) {
  if (forced_ && (methods & bit_of(*forced_)) != 0) methods = bit_of(*forced_);
  // Until its first trial, a new sort of call does as the one before it.
  latest_ = &choosers_.try_emplace(key, methods, caching_, latest_ ? latest_->best() : CopyMethod::vector)
                 .first->second;
  latest_key_ = key;
}

}  // namespace tutti
