// A block's leader on a host is the rank that sends it to other hosts, or receives it from them. With a block
// for each rank, every rank is a leader, and a block goes straight between its owner and its leaders.
#pragma once

#include "algorithms/hierarchical/rails.hpp"

namespace tutti::algorithms {

inline int leader_of(int block, Host host) {
  return host.has(block) ? block : host.first + block % host.size;
}

// Owners send their blocks to the leaders, which broadcast them within their hosts. A host's ranks all take
// the blocks in the same order, so that none waits for a slot that another cannot free.
inline Schedule hierarchical_all_gather(Position at) {
  const auto [n, me, root, layout] = at;
  const LocalRanks local(at);
  const int last = local.first + local.size - 1;
  Builder plan(at, {.blocks = n});
  const int sending = plan.lane(0);
  for (int ahead = 1; ahead < layout->hosts(); ++ahead)
    plan.step(from(input()), to(peer(leader_of(me, layout->host(local.index + ahead)))));
  plan.step(from(input()), to(output(me)));

  plan.lane(0, /*after=*/sending);
  if (local.size > 1) plan.step(from(input()), to(local.after, local.before));
  for (int k = local.size; k < n; ++k) {
    const int block = (last - k + n) % n;
    if (leader_of(block, local) == me)
      plan.step(from(peer(block)), to(output(block), local.after, local.before));
  }

  if (local.size > 1) plan.lane(0);
  for (int k = 0; k < n; ++k) {
    const int block = (last - k + n) % n;
    if (leader_of(block, local) != me) plan.step(from(peer(leader_of(block, local))), to(output(block)));
  }
  return plan.done();
}

// The hierarchical all-gather in reverse. Leaders sum their host's part of a block, and its owner adds up the
// hosts' sums.
inline Schedule hierarchical_reduce_scatter(Position at) {
  const auto [n, me, root, layout] = at;
  const LocalRanks local(at);
  const int past = local.first + local.size;
  Builder plan(at, {.blocks = n});
  for (int k = 0; k < n; ++k) {
    const int block = (past + k) % n;
    if (leader_of(block, local) != me) plan.step(from(input(block)), to(peer(leader_of(block, local))));
  }

  plan.lane(0);
  for (int k = 0; k < n - local.size; ++k) {
    const int block = (past + k) % n;
    if (leader_of(block, local) == me)
      plan.step(from(local.before, input(block), local.after), to(peer(block)));
  }
  const auto sum_of = [&](int behind) {
    return behind < at.layout->hosts() ? peer(leader_of(at.rank, at.layout->host(local.index - behind)))
                                       : nowhere;
  };
  Sources parts = from(local.before, input(me), local.after, sum_of(1));
  for (int behind = 2; behind < layout->hosts(); behind += 3) {
    plan.step(parts, to(scratch(0)));
    parts = from(scratch(0), sum_of(behind), sum_of(behind + 1), sum_of(behind + 2));
  }
  plan.finish(parts, to(output()));
  return plan.done();
}

}  // namespace tutti::algorithms
