#include "algorithms/layout.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace tutti {

Layout::Layout(std::span<const int> host_of, std::span<const Locality> localities)
    : host_of_(host_of.size()), order_(host_of.size()), positions_(host_of.size()) {
  // Each group, from a host down to a cache, is numbered when its lowest rank is met.
  std::map<int, int> hosts;
  std::map<std::array<int, 3>, int> groups;  // by level, enclosing group and own name
  std::vector<std::pair<int, Locality>> keys(host_of.size());
  for (int rank = 0; rank < ranks(); ++rank) {
    int group = hosts.try_emplace(host_of[rank], hosts.size()).first->second;
    auto& [host, path] = keys[rank];
    host = host_of_[rank] = group;
    for (int level = 0; !localities.empty() && level < std::ssize(path); ++level)
      path[level] = group =
          groups.try_emplace({level, group, localities[rank][level]}, groups.size()).first->second;
  }
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int rank) { return std::pair(keys[rank], rank); });

  for (int position = 0; position < ranks(); ++position) {
    positions_[order_[position]] = position;
    if (host_at(position) == std::ssize(hosts_)) hosts_.push_back({position, 0});
    ++hosts_.back().size;
  }
  in_rank_order_ = std::ranges::is_sorted(order_);
  if (!hosts_.empty()) fewest_on_a_host_ = std::ranges::min(hosts_, {}, &Host::size).size;
}

int Layout::most_on_a_host() const { return std::ranges::max(hosts_, {}, &Host::size).size; }

}  // namespace tutti
