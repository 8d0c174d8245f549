#include "algorithms/planner.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "algorithms/tiling.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti {
namespace {

constexpr int kSizeBits = 4;
constexpr int kSizeClasses = (64 - kSizeBits + 2) << (kSizeBits - 1);

// Narrow floats lose too much if they are rounded at every hop.
bool needs_few_roundings(const Call& call) {
  return reduces(call.kind) && is_float(call.type) && size_of(call.type) <= 2 && call.op != Operator::max &&
         call.op != Operator::min;
}

// Whether the algorithm is made for this layout, and needs few enough links.
bool suits(const Algorithm& row, const Layout& layout, bool few_roundings) {
  // A root with one peer has nobody to share its traffic with.
  if (layout.ranks() == 2 && has_root(row.collective) && row.name == std::string_view("two_shot"))
    return false;
  // With one rank on each host, a two-level algorithm saves links over a direct one, but no traffic.
  const bool rivals_groups = few_roundings && layout.most_on_a_host() == 1;
  if (row.is("direct")) return layout.ranks() <= (rivals_groups ? kMostGroups : kMostDirectRanks);
  // Among a few ranks of one host, a hop saved is worth more than messages saved.
  if (row.is("recursive")) return layout.hosts() > 1 || layout.ranks() > kMostDirectRanks;
  // On such hosts, the two-level all-reduce is a hierarchical reduce-scatter and then all-gather.
  if (row.is("two_level") && (few_roundings || row.collective != Kind::all_reduce)) return few_roundings;
  if (!row.is_hierarchical() && !row.is("two_level")) return true;
  if (layout.hosts() == 1 || layout.most_on_a_host() == 1) return false;
  if (row.is("hierarchical_one_shot")) return layout.hosts() <= kMostDirectRanks;
  const bool calls_every_host = has_block_per_rank(row.collective) || row.is("two_level");
  return !calls_every_host || layout.hosts() + layout.most_on_a_host() <= kMostDirectRanks;
}

// Keeps the rows that are preferred, unless there are none.
template <typename Preferred>
void prefer(std::vector<const Algorithm*>& rows, Preferred preferred) {
  if (std::ranges::any_of(rows, preferred)) std::erase_if(rows, std::not_fn(preferred));
}

}  // namespace

// The rows that may serve a call. TUTTI_ALGO is ignored if the call is uneven and none of its rows can run
// that.
std::vector<const Algorithm*> Planner::allowed(Needs needs) const {
  const auto is_wanted = [&](const Algorithm* row) {
    return (preferences_.excluded >> (row - all_algorithms().data()) & 1) == 0;
  };
  std::vector<const Algorithm*> rows;
  for (const Algorithm& row : all_algorithms()) {
    if (row.collective == needs.collective && (!needs.uneven || row.has(kUneven))) rows.push_back(&row);
  }
  prefer(rows, is_wanted);
  std::erase_if(rows, [&](const Algorithm* row) {
    return schedule_for(*row, layout_).widest * kMemberAlignment > within_.slot_bytes;
  });
  if (rows.empty()) {
    fail(tuttiInvalidUsage,
         "no allowed algorithm for {} fits {} ranks into slots of {} bytes. Allow another.",
         name_of(needs.collective), layout_.ranks(), within_.slot_bytes);
  }
  return rows;
}

Planner::Shortlist& Planner::list_for(Needs needs) {
  return lists_.at(4 * static_cast<int>(needs.collective) + (needs.few_roundings ? 2 : 0) +
                   (needs.uneven ? 1 : 0));
}

void Planner::fill(Needs needs) {
  Shortlist& list = list_for(needs);
  if (!list.candidates.empty()) return;
  std::vector<const Algorithm*> rows = allowed(needs);
  if (needs.few_roundings) {
    prefer(rows, [&](const Algorithm* row) { return schedule_for(*row, layout_).group != 0; });
    // Within a host links are cheap, so there even a large job rounds once.
    if (layout_.hosts() == 1) prefer(rows, [](const Algorithm* row) { return row->single_pass; });
  }
  prefer(rows, [&](const Algorithm* row) { return suits(*row, layout_, needs.few_roundings); });
  std::vector<Candidate> candidates(rows.size());
  std::ranges::transform(rows, candidates.begin(), [&](const Algorithm* row) {
    return Candidate{row, rows.size() > 1 ? cost_of(*row, layout_) : Cost{}};
  });
  list.choices.resize(kSizeClasses);
  list.candidates = std::move(candidates);
}

Planner::Shortlist& Planner::shortlist(const Call& call, bool uneven) {
  const Needs needs{call.kind, needs_few_roundings(call), uneven || has_pairwise_counts(call)};
  Shortlist& list = list_for(needs);
  if (!list.candidates.empty()) return list;
  fill(needs);
  // Costing direct algorithms takes time in the square of the ranks, so a large job does it on demand.
  if (reduces(call.kind) && layout_.ranks() <= kMostDirectRanks)
    fill({call.kind, !needs.few_roundings, needs.uneven});
  return list;
}

const Algorithm& Planner::choose(const Call& call, bool uneven) {
  Shortlist& list = shortlist(call, uneven);
  const std::uint64_t bytes = call.count * size_of(call.type);
  const int dropped_bits = std::max(static_cast<int>(std::bit_width(bytes)) - kSizeBits, 0);
  const Algorithm*& choice = list.choices[(dropped_bits << (kSizeBits - 1)) + (bytes >> dropped_bits)];
  if (choice) return *choice;

  Call rounded = call;
  rounded.type = DataType::uint8;
  rounded.count = bytes >> dropped_bits << dropped_bits;
  choice = std::ranges::min_element(list.candidates, {}, [&](const Candidate& candidate) {
             return candidate.cost.nanoseconds(rounded, within_, between_);
           })->algorithm;
  return *choice;
}

double Planner::nanoseconds(const Call& call, bool uneven, int rank) {
  if (is_collective(call.kind))
    return cost_of(choose(call, uneven), layout_).nanoseconds(call, within_, between_);
  const bool crosses = layout_.host_of(rank) != layout_.host_of(call.root);
  return (crosses ? kPairCostAcross : kPairCost).nanoseconds(call, within_, between_);
}

}  // namespace tutti
