#pragma once

#include <algorithm>
#include <optional>

#include "algorithms/planner.hpp"
#include "transport/shm/links.hpp"

namespace tutti::host {

// The cost of a link within a host, whose ranks may run on `cores` cores. `fitted` replaces the built-in
// times.
inline LinkCost link_cost_within(const Layout& layout, int cores, bool shares_memory,
                                 const std::optional<LinkCost>& fitted = {}) {
  constexpr LinkCost kLoopback{.hop_ns = 5000, .message_ns = 2000, .byte_ns = 0.15};
  constexpr double kTurnNs = 1500;  // how long a rank keeps a core that it shares
  LinkCost link_cost = fitted.value_or(shares_memory ? kSharedMemory : kLoopback);
  link_cost.slot_bytes = shm::slot_bytes(layout.most_on_a_host(), !shares_memory || layout.hosts() > 1);
  link_cost.multicasts = shares_memory;
  if (layout.hosts() == 1 && cores < layout.ranks()) {
    link_cost.cores = std::max(cores, 1);
    if (!fitted) link_cost.hop_ns += kTurnNs * layout.ranks() / link_cost.cores;
  }
  return link_cost;
}

// The cost of the network, from the slowest NIC of each kind among all ranks. A speed of 0 is unknown.
inline LinkCost link_cost_between(int ethernet_megabits, int rdma_megabits) {
  if (rdma_megabits > 0) return at_speed(kRdma, rdma_megabits);
  return ethernet_megabits > 0 ? at_speed(kBetweenHosts, ethernet_megabits) : kBetweenHosts;
}

}  // namespace tutti::host
