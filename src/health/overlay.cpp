#include "src/health/overlay.hpp"

#include <map>

namespace tutti {

Overlay::Overlay(const StatusTable& table, int rank) : table_(table) {
  std::map<int, std::size_t> by_leader;
  for (int each = 0; each < table.ranks(); ++each) {
    const std::size_t host = by_leader.try_emplace(table.info(each).leader, hosts_.size()).first->second;
    if (host == hosts_.size()) hosts_.emplace_back();
    if (each == rank) std::tie(host_, place_) = std::pair(host, hosts_[host].size());
    hosts_[host].push_back(each);
  }
}

std::set<int> Overlay::neighbours() const {
  std::set<int> neighbours;
  const std::size_t count = hosts_.size();
  for (std::size_t first = 1; first < count; first *= 2) {
    for (const bool forward : {true, false}) {
      const auto host_at = [&](std::size_t distance) {
        return (host_ + (forward ? distance : count - distance)) % count;
      };
      for (std::size_t distance = first;
           distance < count && !add_from(hosts_[host_at(distance)], neighbours);)
        ++distance;
    }
  }
  return neighbours;
}

// Returns false if all the host's ranks are gone. Where hosts differ in size, places wrap round.
bool Overlay::add_from(const std::vector<int>& host, std::set<int>& neighbours) const {
  const auto add = [&](std::size_t place) {
    const int peer = host[place % host.size()];
    if (table_.state(peer) >= RankState::left) return false;
    neighbours.insert(peer);
    return true;
  };
  bool found = false;
  for (std::size_t place = place_; place < host.size(); place += hosts_[host_].size()) found |= add(place);
  for (std::size_t step = 0; step < host.size() && !found; ++step) found = add(place_ + step);
  return found;
}

}  // namespace tutti
