#pragma once

#include "algorithms/hierarchical/rails.hpp"

namespace tutti::algorithms {

// Rail leaders sum their host's part of a block and pass the sum along the rail; the result comes back along
// it. The rails end at different hosts, which evens out the traffic. Each stage is a lane, so none waits for
// a later one.
inline Schedule hierarchical_all_reduce(Position at) {
  const Rails rails(at);
  Builder plan(at, {.blocks = rails.count});
  if (rails.has_other_rails()) {
    plan.lane(0);
    rails.scatter_blocks(plan);
  }
  if (const int rail = rails.mine(); rail != Rails::kNone) {
    const int start = rail * at.layout->hosts() / rails.count;
    const Place previous = rails.previous(start);
    const Place next = rails.next(start);
    const Sources parts = from(rails.local.before, input(rail), rails.local.after, previous);
    const int up = plan.lane(0);
    if (next.count == 0) {
      plan.finish(parts, to(output(rail)));
      plan.lane(1, /*after=*/up);
      plan.step(from(output(rail)), to(previous, rails.local.after, rails.local.before));
    } else {
      plan.step(parts, to(next));
      plan.lane(1);
      plan.step(from(next), to(output(rail), previous, rails.local.after, rails.local.before));
    }
  }
  if (rails.has_other_rails()) {
    plan.lane(1);
    rails.gather_blocks(plan);
  }
  return plan.done();
}

}  // namespace tutti::algorithms
