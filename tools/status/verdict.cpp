#include "tools/status/verdict.hpp"

#include <map>

#include "src/health/diagnosis.hpp"

namespace tutti::tools {
namespace {

using RankList = std::vector<int>;

// Gives what follows "rank 3, ", or a list of several ranks that are alike.
std::string clause_on(const RankSnapshot& rank, bool several) {
  const char* is = several ? "are" : "is";
  const char* has = several ? "have" : "has";
  switch (rank.activity) {
    case Activity::absent:
    case Activity::init:
      return fmt::format("which {} not finished init", has);
    case Activity::running:
      return fmt::format("which {} making calls", is);
    case Activity::outside:
      return fmt::format("which {} outside Tutti", is);
    case Activity::waiting:
      return fmt::format("which {} {}", several ? "wait" : "waits", describe_wait(rank.wait));
    case Activity::elsewhere:
      return fmt::format("whose {} {}", several ? "processes wait" : "process waits",
                         describe_wait(rank.wait));
    case Activity::shrinking:
      return fmt::format("which {} in a shrink or grow", is);
    case Activity::stopped:
      return fmt::format("which {} stopped", is);
    case Activity::silent:
      return fmt::format("which {} not answered and may be stopped or unreachable", has);
    case Activity::revoked:
      return fmt::format("which {} revoked the communicator", has);
    case Activity::left:
      return fmt::format("which {} left", has);
    case Activity::failed:
      break;
  }
  return fmt::format("which {} died or been cut off", has);
}

// A job in which every rank has a trouble of its own still gets a verdict that can be read.
constexpr std::size_t kMostParts = 8;

class Verdict {
 public:
  explicit Verdict(const CommunicatorSnapshot& communicator) : ranks_(communicator.ranks) {
    if (communicator.failure) {
      findings_.emplace_back("the communicator has failed");
    } else if (!ranks_that({Activity::absent, Activity::init}).empty()) {
      add_init();
    } else {
      add_waits();
    }
    add_shrink();
    if (findings_.empty()) findings_.emplace_back("no rank waits");
    RankList unwell = ranks_that({Activity::stopped, Activity::silent, Activity::failed});
    std::erase_if(unwell, [&](int rank) { return named_.contains(rank); });
    if (!unwell.empty()) findings_.push_back("look at " + describe(unwell));
  }

  [[nodiscard]] std::string text() const { return join_few(findings_, kMostParts, "; "); }

 private:
  [[nodiscard]] RankList ranks_that(std::initializer_list<Activity> activities) const {
    RankList found;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (std::ranges::count(activities, ranks_[rank].activity) != 0) found.push_back(rank);
    }
    return found;
  }

  std::string describe(const RankList& ranks) {
    named_.insert(ranks.begin(), ranks.end());
    std::map<std::string, RankList> by_clause;
    for (const int rank : ranks) by_clause[clause_on(ranks_[rank], false)].push_back(rank);
    std::set<RankList> groups;
    for (const auto& [clause, alike] : by_clause) groups.insert(alike);
    std::vector<std::string> parts;
    parts.reserve(groups.size());
    for (const RankList& alike : groups)
      parts.push_back(list_ranks(alike) + ", " + clause_on(ranks_[alike.front()], alike.size() > 1));
    return join_few(parts, kMostParts, ", and ");
  }

  // `others` is the number of ranks that they wait for.
  [[nodiscard]] std::string who_waits(const RankList& waiters, std::size_t others) const {
    if (waiters.size() == 1) return list_ranks(waiters) + " waits";
    return waiters.size() + others == ranks_.size() ? "all wait" : list_ranks(waiters) + " wait";
  }

  void add_init() {
    const RankList absent = ranks_that({Activity::absent});
    findings_.push_back("waiting in init for " +
                        (absent.empty() ? "the hosts to connect" : list_ranks(absent)));
  }

  // A status does not say whom a shrink excludes, so the other ranks may or may not be needed.
  void add_shrink() {
    const RankList members = ranks_that({Activity::shrinking});
    if (members.empty()) return;
    const RankList others =
        ranks_that({Activity::running, Activity::outside, Activity::waiting, Activity::elsewhere,
                    Activity::stopped, Activity::silent, Activity::revoked});
    findings_.push_back(fmt::format("{} in a shrink or grow{}", who_waits(members, 0),
                                    others.empty() ? "" : ", so far without " + describe(others)));
  }

  // Returns the rank that this one waits for, or -1. A wait on another communicator is left to that one's
  // verdict, unless it closes a cycle.
  [[nodiscard]] int awaited_by(int rank, bool elsewhere_too) const {
    const Activity activity = ranks_[rank].activity;
    const bool waits = activity == Activity::waiting || (elsewhere_too && activity == Activity::elsewhere);
    return waits ? ranks_[rank].wait.peer : -1;
  }

  // Returns the cycle that the rank's wait leads to, from its lowest rank on, or nothing.
  [[nodiscard]] RankList cycle_behind(int rank) const {
    for (std::size_t hops = 0; hops < ranks_.size() && rank >= 0; ++hops) rank = awaited_by(rank, true);
    if (rank < 0) return {};
    RankList cycle = {rank};
    while ((rank = awaited_by(rank, true)) != cycle.front()) cycle.push_back(rank);
    std::rotate(cycle.begin(), std::ranges::min_element(cycle), cycle.end());
    return cycle;
  }

  // A collective with no root needs every rank, though a wait in it names only one.
  static bool holds_up(const RankSnapshot& other, const WaitRecord& wait) {
    if (!is_collective(wait.call.kind) || has_root(wait.call.kind)) return false;
    if (other.activity == Activity::waiting || other.activity == Activity::silent || !other.progress)
      return false;
    const Call& reached = wait.on_gpu != 0 ? other.progress->on_gpu : other.progress->collective;
    return precedes(reached.number, wait.call.number);
  }

  // The rank's wait must lead to no cycle.
  [[nodiscard]] RankList causes_for(int waiter) const {
    int end = waiter;
    while (awaited_by(end, false) >= 0) end = awaited_by(end, false);
    RankList causes;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (rank != waiter && (rank == end || holds_up(ranks_[rank], ranks_[waiter].wait)))
        causes.push_back(rank);
    }
    return causes;
  }

  void add_waits() {
    std::set<RankList> cycles;
    std::map<RankList, RankList> waiters_by_causes;
    for (const int rank : ranks_that({Activity::waiting})) {
      if (const RankList cycle = cycle_behind(rank); !cycle.empty()) {
        cycles.insert(cycle);
      } else {
        waiters_by_causes[causes_for(rank)].push_back(rank);
      }
    }
    for (const RankList& cycle : cycles) {
      std::vector<std::string> waits;
      for (const int rank : cycle)
        waits.push_back(fmt::format("rank {} {}", rank, describe_wait(ranks_[rank].wait)));
      findings_.push_back("ranks wait for each other in a cycle: " + join_few(waits, kMostParts, ", "));
    }
    for (const auto& [causes, waiters] : waiters_by_causes) {
      findings_.push_back(fmt::format("{} for {}", who_waits(waiters, causes.size()),
                                      causes.empty() ? "any rank" : describe(causes)));
    }
  }

  const std::vector<RankSnapshot>& ranks_;
  std::vector<std::string> findings_;
  std::set<int> named_;
};

}  // namespace

std::string verdict_on(const CommunicatorSnapshot& communicator) { return Verdict(communicator).text(); }

}  // namespace tutti::tools
