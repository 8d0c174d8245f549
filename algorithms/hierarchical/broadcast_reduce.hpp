#pragma once

#include "algorithms/hierarchical/rails.hpp"

namespace tutti::algorithms {

// The root scatters the blocks to its host's rail leaders. Each block goes down its rail, and every leader
// broadcasts it within its own host.
inline Schedule hierarchical_broadcast(Position at) {
  const auto [n, me, root, layout] = at;
  const Rails rails(at);
  const LocalRanks& local = rails.local;
  const int start = layout->host_at(root);
  Builder plan(at, {.blocks = rails.count});
  if (me == root)
    rails.for_others(
        [&](int rail) { plan.step(from(input(rail)), to(peer(rails.leader(rail)), output(rail))); });
  if (const int rail = rails.mine(); rail != Rails::kNone) {
    const Place next = rails.next(start);
    if (me == root || !local.has(root)) {
      plan.step(from(me == root ? input(rail) : rails.previous(start)),
                to(output(rail), next, local.after, local.before));
    } else {
      // Leaving out the root cuts the host into three runs, which is too many for one step.
      const int low = std::min(me, root);
      const int high = std::max(me, root);
      plan.step(from(peer(root)), to(output(rail), next));
      if (local.size > 2) {
        plan.step(from(output(rail)),
                  to(peers(local.first, low - local.first), peers(low + 1, high - low - 1),
                     peers(high + 1, local.first + local.size - 1 - high)));
      }
    }
  }
  if (me != root) rails.gather_blocks(plan);
  return plan.done();
}

// Rail leaders sum their host's part of a block and pass the sum along the rail, which ends on the root's
// host.
inline Schedule hierarchical_reduce(Position at) {
  const auto [n, me, root, layout] = at;
  const Rails rails(at);
  const int start = layout->host_at(root) + 1;
  Builder plan(at, {.blocks = rails.count});
  rails.scatter_blocks(plan);
  if (const int rail = rails.mine(); rail != Rails::kNone) {
    const Sources parts = from(rails.local.before, input(rail), rails.local.after, rails.previous(start));
    if (rails.local.has(root)) {
      plan.finish(parts, to(me == root ? output(rail) : peer(root)));
    } else {
      plan.step(parts, to(rails.next(start)));
    }
  }
  if (me == root) rails.gather_blocks(plan);
  return plan.done();
}

}  // namespace tutti::algorithms
