// Where the ranks are. It lines them up so that neighbours are close; a rank's place in the line is its
// position. All ranks compute the same one.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace tutti {

// What a rank lies within on its host, the outermost first. Ranks are close if theirs begin alike.
using Locality = std::array<std::int32_t, 4>;

// The positions of one host's ranks.
struct Host {
  int first = 0;
  int size = 0;

  [[nodiscard]] bool has(int position) const { return position >= first && position < first + size; }
};

class Layout {
 public:
  // One host, in rank order. A rank count converts to this.
  Layout(int ranks = 1) : Layout(std::vector<int>(ranks)) {}
  // Both are by rank, and only equality matters in them. Groups keep the order of their lowest ranks, so rank
  // 0 comes first, and ranks that are numbered well keep their order.
  explicit Layout(std::span<const int> host_of, std::span<const Locality> localities = {});

  [[nodiscard]] int ranks() const { return static_cast<int>(order_.size()); }
  [[nodiscard]] int hosts() const { return static_cast<int>(hosts_.size()); }
  // Hosts are numbered in the order of their lowest ranks.
  [[nodiscard]] int host_of(int rank) const { return host_of_[rank]; }
  [[nodiscard]] int host_at(int position) const { return host_of_[order_[position]]; }
  // The number wraps round.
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
  // Kept, since every rank's schedule asks, and a simulation builds them all.
  bool in_rank_order_ = true;
  int fewest_on_a_host_ = 0;
};

}  // namespace tutti
