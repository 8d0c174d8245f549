// Which ranks share a host, a socket or a cache. A layout orders the ranks so that neighbours are close, and
// a rank's index in that order is its position. All ranks compute the same layout.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace tutti {

// The ids of the hardware that contains a rank on its host, the outermost first. The longer the common prefix
// of two localities, the closer their ranks are.
using Locality = std::array<std::int32_t, 4>;

// The positions of one host's ranks.
struct Host {
  int first = 0;
  int size = 0;

  [[nodiscard]] bool has(int position) const { return position >= first && position < first + size; }
};

class Layout {
 public:
  // The layout of one host, in rank order. The conversion from a rank count is implicit.
  Layout(int ranks = 1) : Layout(std::vector<int>(ranks)) {}
  // Both arguments are indexed by rank, and their values are only compared for equality. Groups keep the
  // order of their lowest ranks, so rank 0 comes first, and ranks that are numbered well keep their order.
  explicit Layout(std::span<const int> host_of, std::span<const Locality> localities = {});

  [[nodiscard]] int ranks() const { return static_cast<int>(order_.size()); }
  [[nodiscard]] int hosts() const { return static_cast<int>(hosts_.size()); }
  // Hosts are numbered in the order of their lowest ranks.
  [[nodiscard]] int host_of(int rank) const { return host_of_[rank]; }
  [[nodiscard]] int host_at(int position) const { return host_of_[order_[position]]; }
  // The host with that index, modulo the number of hosts.
  [[nodiscard]] Host host(int index) const { return hosts_[(index % hosts() + hosts()) % hosts()]; }
  [[nodiscard]] Host host_with(int rank) const { return hosts_[host_of(rank)]; }
  [[nodiscard]] int fewest_on_a_host() const { return fewest_on_a_host_; }
  [[nodiscard]] int most_on_a_host() const;

  [[nodiscard]] int position_of(int rank) const { return positions_[rank]; }
  // The rank at each position.
  [[nodiscard]] const std::vector<int>& order() const { return order_; }
  [[nodiscard]] bool in_rank_order() const { return in_rank_order_; }

 private:
  std::vector<int> host_of_;
  std::vector<int> order_;
  std::vector<int> positions_;
  std::vector<Host> hosts_;
  // These two are cached, since every rank's schedule needs them, and a simulation builds all schedules.
  bool in_rank_order_ = true;
  int fewest_on_a_host_ = 0;
};

}  // namespace tutti
