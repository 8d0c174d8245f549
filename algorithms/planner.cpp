#include "algorithms/planner.hpp"

#include <algorithm>
#include <vector>

#include "algorithms/cost.hpp"
#include "algorithms/tiling.hpp"
#include "tutti/error.hpp"
#include "tutti/names.hpp"

namespace tutti {
namespace {

struct Candidate {
  const Algorithm* algorithm;
  Cost cost;
};

// The algorithms that compete for one sort of call. Programs repeat sizes, so the last answer is kept.
struct Shortlist {
  std::vector<Candidate> candidates;
  const Algorithm* last_choice = nullptr;
  std::uint64_t last_bytes = 0;
};

// Narrow floats lose too much if they are rounded at every hop.
bool must_round_once(const Call& call) {
  return reduces(call.kind) && is_float(call.type) && size_of(call.type) <= 2 && call.op != Operator::max &&
         call.op != Operator::min;
}

// Whether the algorithm is made for this layout, and needs few enough links.
bool suits(const Algorithm& row, const Layout& layout) {
  // A root with one peer has nobody to share its traffic with.
  if (layout.ranks() == 2 && has_root(row.collective) && row.name == std::string_view("two_shot"))
    return false;
  if (row.is("direct")) return layout.ranks() <= kMostDirectRanks;
  if (!row.is("hierarchical")) return true;
  const bool calls_every_host = input_per_rank(row.collective) || output_per_rank(row.collective);
  return layout.hosts() > 1 && layout.most_on_a_host() > 1 &&
         (!calls_every_host || layout.hosts() + layout.most_on_a_host() <= kMostDirectRanks);
}

// Keeps the candidates that are preferred, unless there are none.
template <typename Preferred>
void prefer(std::vector<Candidate>& candidates, Preferred preferred) {
  const auto other = [&](const Candidate& candidate) { return !preferred(*candidate.algorithm); };
  if (!std::ranges::all_of(candidates, other)) std::erase_if(candidates, other);
}

}  // namespace

struct Planner::State {
  Layout layout;
  Fabric fabric;
  Preferences preferences;
  Fabric between;
  std::array<Shortlist, kCollectives> usual{};
  std::array<Shortlist, kCollectives> rounding_once{};

  [[nodiscard]] std::vector<Candidate> allowed(Kind collective) const {
    std::vector<Candidate> candidates;
    for (const Algorithm& algorithm : all_algorithms()) {
      const bool excluded = (preferences.excluded >> (&algorithm - all_algorithms().data()) & 1) != 0;
      if (algorithm.collective != collective || excluded) continue;
      const std::uint64_t least_slot = schedule_for(algorithm, layout).widest * kMemberAlignment;
      if (least_slot <= fabric.slot_bytes) candidates.push_back({&algorithm, {}});
    }
    if (candidates.empty()) {
      fail(tuttiInvalidUsage,
           "no allowed algorithm for {} fits {} ranks into slots of {} bytes. Allow another.",
           name_of(collective), layout.ranks(), fabric.slot_bytes);
    }
    return candidates;
  }

  void fill(Shortlist& list, Kind collective, bool round_once) const {
    if (!list.candidates.empty()) return;
    std::vector<Candidate> candidates = allowed(collective);
    if (round_once) prefer(candidates, [](const Algorithm& row) { return row.folds_once; });
    prefer(candidates, [&](const Algorithm& row) { return suits(row, layout); });
    if (candidates.size() > 1) {
      for (Candidate& candidate : candidates) candidate.cost = cost_of(*candidate.algorithm, layout);
    }
    list.candidates = std::move(candidates);
  }

  Shortlist& shortlist(const Call& call) {
    const auto index = static_cast<std::size_t>(call.kind);
    const bool round_once = layout.hosts() == 1 && must_round_once(call);
    Shortlist& list = round_once ? rounding_once.at(index) : usual.at(index);
    if (list.candidates.empty()) {
      // Costing direct algorithms takes time in the square of the ranks, so a large job does it on demand.
      fill(usual.at(index), call.kind, false);
      if (round_once || (reduces(call.kind) && layout.hosts() == 1 && layout.ranks() <= kMostDirectRanks)) {
        fill(rounding_once.at(index), call.kind, true);
      }
    }
    return list;
  }
};

Planner::Planner(const Layout& layout, Fabric fabric, Preferences preferences, Fabric between)
    : state_(std::make_unique<State>(State{layout, fabric, preferences, between})) {}
Planner::Planner(Planner&&) noexcept = default;
Planner::~Planner() = default;

const Algorithm& Planner::choose(const Call& call) {
  Shortlist& list = state_->shortlist(call);
  const std::uint64_t bytes = call.count * size_of(call.type);
  if (list.last_choice && list.last_bytes == bytes) return *list.last_choice;

  const Algorithm* best = list.candidates.front().algorithm;
  double least = list.candidates.front().cost.nanoseconds(call, state_->fabric, state_->between);
  for (const Candidate& candidate : std::span(list.candidates).subspan(1)) {
    const double time = candidate.cost.nanoseconds(call, state_->fabric, state_->between);
    if (time < least) {
      best = candidate.algorithm;
      least = time;
    }
  }
  list.last_choice = best;
  list.last_bytes = bytes;
  return *best;
}

}  // namespace tutti
