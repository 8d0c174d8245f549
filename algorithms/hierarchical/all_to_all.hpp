#pragma once

#include "algorithms/hierarchical/rails.hpp"

namespace tutti::algorithms {

// A rank sends all its blocks for another host in one message, to a rank there that hands them round. So it
// sends one message for each host, and not one for each rank. All are sent before any arrives, so the output
// may be the same buffer.
inline Schedule hierarchical_all_to_all(Position at) {
  const auto [n, me, root, layout] = at;
  const LocalRanks local(at);
  const int member = me - local.first;
  Builder plan(at, {.blocks = n, .widest = layout->hosts() > 1 ? layout->most_on_a_host() : 1});
  // Calls visit(member, members) for the first `count` ranks of this host, apart from this rank.
  const auto for_others = [&](int count, auto visit) {
    visit(member + 1, std::max(count - 1 - member, 0));
    visit(0, std::min(member, count));
  };
  // Sends the other local ranks their blocks, which lie in `buffer` from `first` on, and keeps this rank's.
  const auto hand_round = [&](Where buffer, int first, int sender) {
    for_others(local.size, [&](int other, int others) {
      plan.repeat(others, from(place(buffer, first + other + i)), to(peer(local.first + other + i)));
    });
    plan.step(from(place(buffer, first + member)), to(output(sender)));
  };
  // Receives the blocks of `count` ranks from `first` on, each from the local rank that has its place.
  const auto collect = [&](int first, int count) {
    for_others(count, [&](int other, int others) {
      plan.repeat(others, from(peer(local.first + other + i)), to(output(first + other + i)));
    });
  };

  for (int ahead = 1; ahead < layout->hosts(); ++ahead) {
    const Host host = layout->host(local.index + ahead);
    plan.step(from(input(host.first)), to(peer(host.first + member % host.size)), width(host.size));
  }
  hand_round(Where::input, local.first, me);
  collect(local.first, local.size);
  for (int behind = 1; behind < layout->hosts(); ++behind) {
    const Host host = layout->host(local.index - behind);
    for (int first = host.first; host.has(first); first += local.size) {
      if (host.has(first + member)) {
        plan.step(from(peer(first + member)), to(scratch(0)), width(local.size));
        hand_round(Where::scratch, 0, first + member);
      }
      collect(first, std::min(local.size, host.first + host.size - first));
    }
  }
  return plan.done();
}

}  // namespace tutti::algorithms
