#pragma once

#include "algorithms/hierarchical/rails.hpp"

namespace tutti::algorithms {

// The first rank of each host sums its host's inputs, exchanges that sum with the other hosts' first ranks,
// and hands the result round. So a small all-reduce waits for the network only once.
inline Schedule hierarchical_one_shot_all_reduce(Position at) {
  const auto [n, me, root, layout] = at;
  const LocalRanks local(at);
  const int hosts = layout->hosts();
  const int size = layout->most_on_a_host();
  const bool are_equal = size == layout->fewest_on_a_host();
  Builder plan(at, {.group = are_equal && hosts > 1 && size > 1 ? size : 0});
  if (me != local.first) {
    plan.step(from(input()), to(peer(local.first)));
    plan.step(from(peer(local.first)), to(output()));
    return plan.done();
  }
  Sources sums = from(input(), local.after);
  if (hosts > 1 && are_equal) {
    plan.step(sums, to(peers(me + size, hosts - 1, size), scratch(0)));
    sums = from(peers(0, local.index, size), scratch(0), peers(me + size, hosts - 1 - local.index, size));
  } else if (hosts > 1) {
    // A step cannot name many peers that are unevenly spaced, so these go three at a time.
    const auto sum_of = [&](int host) {
      if (host >= hosts) return nowhere;
      return host == local.index ? scratch(0) : peer(at.layout->host(host).first);
    };
    plan.step(sums, to(scratch(0)));
    for (int ahead = 1; ahead < hosts; ++ahead)
      plan.step(from(scratch(0)), to(sum_of((local.index + ahead) % hosts)));
    sums = from(sum_of(0), sum_of(1), sum_of(2), sum_of(3));
    for (int host = 4; host < hosts; host += 3) {
      plan.step(sums, to(scratch(1)));
      sums = from(scratch(1), sum_of(host), sum_of(host + 1), sum_of(host + 2));
    }
  }
  plan.finish(sums, to(local.after, output()));
  return plan.done();
}

}  // namespace tutti::algorithms
