#include "algorithms/planner.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "algorithms/tiling.hpp"
#include "tutti/error.hpp"
#include "tutti/names.hpp"

namespace tutti {
namespace {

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
  const bool calls_every_host = has_block_per_rank(row.collective);
  return layout.hosts() > 1 && layout.most_on_a_host() > 1 &&
         (!calls_every_host || layout.hosts() + layout.most_on_a_host() <= kMostDirectRanks);
}

// Keeps the rows that are preferred, unless there are none.
template <typename Preferred>
void prefer(std::vector<const Algorithm*>& rows, Preferred preferred) {
  if (std::ranges::any_of(rows, preferred)) std::erase_if(rows, std::not_fn(preferred));
}

}  // namespace

std::vector<const Algorithm*> Planner::allowed(Kind collective) const {
  std::vector<const Algorithm*> rows;
  for (const Algorithm& row : all_algorithms()) {
    const bool excluded = (preferences_.excluded >> (&row - all_algorithms().data()) & 1) != 0;
    if (row.collective != collective || excluded) continue;
    if (schedule_for(row, layout_).widest * kMemberAlignment <= within_.slot_bytes) rows.push_back(&row);
  }
  if (rows.empty()) {
    fail(tuttiInvalidUsage,
         "no allowed algorithm for {} fits {} ranks into slots of {} bytes. Allow another.",
         name_of(collective), layout_.ranks(), within_.slot_bytes);
  }
  return rows;
}

void Planner::fill(Shortlist& list, Kind collective, bool round_once) const {
  if (!list.candidates.empty()) return;
  std::vector<const Algorithm*> rows = allowed(collective);
  if (round_once) prefer(rows, [](const Algorithm* row) { return row->folds_once; });
  prefer(rows, [&](const Algorithm* row) { return suits(*row, layout_); });
  std::vector<Candidate> candidates(rows.size());
  std::ranges::transform(rows, candidates.begin(), [&](const Algorithm* row) {
    return Candidate{row, rows.size() > 1 ? cost_of(*row, layout_) : Cost{}};
  });
  list.candidates = std::move(candidates);
}

Planner::Shortlist& Planner::shortlist(const Call& call) {
  const auto index = static_cast<std::size_t>(call.kind);
  const bool round_once = layout_.hosts() == 1 && must_round_once(call);
  Shortlist& list = round_once ? rounding_once_.at(index) : usual_.at(index);
  if (!list.candidates.empty()) return list;
  fill(usual_.at(index), call.kind, false);
  // Costing direct algorithms takes time in the square of the ranks, so a large job does it on demand.
  if (round_once || (reduces(call.kind) && layout_.hosts() == 1 && layout_.ranks() <= kMostDirectRanks))
    fill(rounding_once_.at(index), call.kind, true);
  return list;
}

const Algorithm& Planner::choose(const Call& call) {
  Shortlist& list = shortlist(call);
  const std::uint64_t bytes = call.count * size_of(call.type);
  if (list.last_choice && list.last_bytes == bytes) return *list.last_choice;

  list.last_bytes = bytes;
  list.last_choice = list.candidates.front().algorithm;
  double least = INFINITY;
  for (const auto& [algorithm, cost] : list.candidates) {
    const double time = cost.nanoseconds(call, within_, between_);
    if (time < least) {
      list.last_choice = algorithm;
      least = time;
    }
  }
  return *list.last_choice;
}

}  // namespace tutti
