#include "algorithms/catalogue.hpp"

#include <array>

#include "algorithms/direct/all_gather_reduce_scatter.hpp"
#include "algorithms/direct/all_reduce.hpp"
#include "algorithms/direct/all_to_all.hpp"
#include "algorithms/direct/broadcast.hpp"
#include "algorithms/direct/reduce.hpp"
#include "algorithms/direct/scatter_gather.hpp"
#include "algorithms/hierarchical/all_gather_reduce_scatter.hpp"
#include "algorithms/hierarchical/all_reduce.hpp"
#include "algorithms/hierarchical/all_to_all.hpp"
#include "algorithms/hierarchical/broadcast_reduce.hpp"
#include "algorithms/hierarchical/one_shot.hpp"
#include "algorithms/recursive/all_reduce.hpp"
#include "algorithms/ring/all_gather_reduce_scatter.hpp"
#include "algorithms/ring/all_reduce.hpp"
#include "algorithms/ring/all_to_all.hpp"
#include "algorithms/ring/broadcast_reduce.hpp"
#include "algorithms/ring/scatter_gather.hpp"
#include "algorithms/tree/all_gather_reduce_scatter.hpp"
#include "algorithms/tree/all_reduce.hpp"
#include "algorithms/tree/all_to_all.hpp"
#include "algorithms/tree/broadcast_reduce.hpp"
#include "algorithms/tree/scatter_gather.hpp"
#include "algorithms/two_level/reductions.hpp"

namespace tutti {
namespace {

using namespace algorithms;

// Of two rows that cost the same, the planner takes the earlier.
constexpr auto kAlgorithms = std::to_array<Algorithm>({
    {Kind::broadcast, "direct", "one_shot", one_shot_broadcast},
    {Kind::broadcast, "direct", "two_shot", two_shot_broadcast},
    {Kind::broadcast, "ring", "ring", ring_broadcast},
    {Kind::broadcast, "tree", "tree", tree_broadcast},
    {Kind::broadcast, "hierarchical", "hierarchical", hierarchical_broadcast},

    {Kind::scatter, "direct", "direct", direct_scatter},
    {Kind::scatter, "ring", "ring", ring_scatter},
    {Kind::scatter, "tree", "tree", tree_scatter},

    {Kind::gather, "direct", "direct", direct_gather},
    {Kind::gather, "ring", "ring", ring_gather},
    {Kind::gather, "tree", "tree", tree_gather},

    {Kind::reduce, "direct", "one_shot", one_shot_reduce},
    {Kind::reduce, "direct", "two_shot", two_shot_reduce},
    {Kind::reduce, "ring", "ring", ring_reduce},
    {Kind::reduce, "tree", "tree", tree_reduce},
    {Kind::reduce, "hierarchical", "hierarchical", hierarchical_reduce},
    {Kind::reduce, "two_level", "two_level", two_level_reduce},

    {Kind::all_gather, "direct", "direct", direct_all_gather, kSymmetric | kUneven},
    {Kind::all_gather, "ring", "ring", ring_all_gather, kSymmetric | kUneven | kStriped},
    {Kind::all_gather, "tree", "tree", tree_all_gather, kSymmetric | kUneven | kStriped},
    {Kind::all_gather, "hierarchical", "hierarchical", hierarchical_all_gather, kUneven},

    {Kind::all_reduce, "direct", "one_shot", one_shot_all_reduce, kSymmetric | kOverwritesSentInput},
    {Kind::all_reduce, "direct", "two_shot", two_shot_all_reduce, kSymmetric},
    {Kind::all_reduce, "ring", "ring", ring_all_reduce, kSymmetric | kStriped},
    {Kind::all_reduce, "tree", "tree", tree_all_reduce},
    {Kind::all_reduce, "hierarchical", "hierarchical", hierarchical_all_reduce},
    {Kind::all_reduce, "two_level", "two_level", two_level_all_reduce, kStriped},
    {Kind::all_reduce, "hierarchical_one_shot", "hierarchical_one_shot", hierarchical_one_shot_all_reduce,
     kOverwritesSentInput},
    {Kind::all_reduce, "recursive", "recursive_doubling", recursive_doubling_all_reduce,
     kOverwritesSentInput},
    {Kind::all_reduce, "recursive", "halving_doubling", halving_doubling_all_reduce, kSymmetric | kStriped},

    {Kind::reduce_scatter, "direct", "direct", direct_reduce_scatter, kSymmetric | kUneven},
    {Kind::reduce_scatter, "ring", "ring", ring_reduce_scatter, kSymmetric | kUneven | kStriped},
    {Kind::reduce_scatter, "tree", "tree", tree_reduce_scatter, kSymmetric | kStriped},
    {Kind::reduce_scatter, "hierarchical", "hierarchical", hierarchical_reduce_scatter},
    {Kind::reduce_scatter, "two_level", "two_level", two_level_reduce_scatter, kUneven | kStriped},

    {Kind::all_to_all, "direct", "direct", direct_all_to_all, kSymmetric | kUneven | kOverwritesSentInput},
    {Kind::all_to_all, "ring", "ring", ring_all_to_all, kSymmetric | kOverwritesSentInput | kStriped},
    {Kind::all_to_all, "tree", "tree", tree_all_to_all, kSymmetric | kOverwritesSentInput | kStriped},
    {Kind::all_to_all, "hierarchical", "hierarchical", hierarchical_all_to_all,
     kOverwritesSentInput | kStriped},
});
static_assert(kAlgorithms.size() <= kMostAlgorithms);

Schedule one_copy(Position at, int channel, Place source, Place destination) {
  Builder plan(at);
  plan.lane(channel);
  plan.step(from(source), to(destination));
  return plan.done();
}

}  // namespace

std::span<const Algorithm> all_algorithms() { return kAlgorithms; }

Schedule schedule_for(const Algorithm& algorithm, const Layout& layout, int rank, int root) {
  const int ranks = layout.ranks();
  Schedule schedule;
  if (ranks == 1) {
    schedule = one_copy({}, 0, input(), output());
  } else if (algorithm.is("direct")) {
    schedule = algorithm.build({ranks, rank, root});
  } else {
    schedule = algorithm.build({ranks, layout.position_of(rank), layout.position_of(root), &layout});
    if (!layout.in_rank_order()) schedule.order = layout.order();
  }
  if (algorithm.single_pass || ranks == 1) schedule.group = ranks;
  if (layout.hosts() > 1 && algorithm.has(kStriped)) schedule.stripes = kMostStripes;
  return schedule;
}

std::vector<Schedule> all_schedules(const Algorithm& algorithm, const Layout& layout, int root) {
  std::vector<Schedule> schedules(layout.ranks());
  for (int rank = 0; rank < layout.ranks(); ++rank)
    schedules[rank] = schedule_for(algorithm, layout, rank, root);
  return schedules;
}

Schedule pair_schedule(Kind kind, int peer) {
  const Position at{.ranks = peer + 1};  // enough that the peer's number does not wrap
  const Place other = algorithms::peer(peer);
  return kind == Kind::send ? one_copy(at, kPairChannel, input(), other)
                            : one_copy(at, kPairChannel, other, output());
}

}  // namespace tutti
