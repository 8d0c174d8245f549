// A cluster that exists only as a description. Times are in seconds.
#pragma once

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "algorithms/layout.hpp"

namespace tutti::tools {

// The time that something takes with tiles of any size.
struct Span {
  double fixed = 0;
  double per_byte = 0;

  [[nodiscard]] double at(double bytes) const { return fixed + per_byte * bytes; }
  [[nodiscard]] Span times(double messages, double members) const {
    return {fixed * messages, per_byte * members};
  }
  void operator+=(Span other) { *this = {fixed + other.fixed, per_byte + other.per_byte}; }
  void raise_to(Span other) { *this = {std::max(fixed, other.fixed), std::max(per_byte, other.per_byte)}; }
};

struct Link {
  double latency = 0;
  double per_byte = 0;  // the time for which a byte holds a port at each end
  Span work;            // the sending rank's time, and again the receiving one's
};

// Hosts hold consecutive ranks. A rank has a port into its host, and a host has one, which its ranks share,
// into the network. A port sends one message at a time, and receives one at a time.
struct Cluster {
  int ranks = 2;
  int ranks_per_host = 1;
  Link within;
  Link between;
  std::map<int, double> slow_ranks{};                  // how many times slower
  std::map<std::pair<int, int>, double> slow_links{};  // the lower rank first

  [[nodiscard]] int host_of(int rank) const { return rank / ranks_per_host; }
  [[nodiscard]] int hosts() const { return host_of(ranks - 1) + 1; }
  [[nodiscard]] int ports() const { return ranks + hosts(); }
  [[nodiscard]] int port(int rank, int peer) const {
    return host_of(rank) == host_of(peer) ? rank : ranks + host_of(rank);
  }

  [[nodiscard]] Link link(int from, int to) const {
    const auto factor = [](const auto& slow, auto key) { return slow.contains(key) ? slow.at(key) : 1.0; };
    const double slowness = std::max({factor(slow_ranks, from), factor(slow_ranks, to),
                                      factor(slow_links, std::pair(std::min(from, to), std::max(from, to)))});
    const Link& usual = host_of(from) == host_of(to) ? within : between;
    return {usual.latency * slowness, usual.per_byte * slowness, usual.work.times(slowness, slowness)};
  }

  [[nodiscard]] Layout layout() const {
    std::vector<int> hosts(ranks);
    for (int rank = 0; rank < ranks; ++rank) hosts[rank] = host_of(rank);
    return Layout(hosts);
  }
};

}  // namespace tutti::tools
