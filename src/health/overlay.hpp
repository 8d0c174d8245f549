// Which ranks of other hosts a rank keeps control channels to. They are those at its own place on the hosts
// 1, 2, 4, ... places away in both directions, so a notice reaches all hosts in a few hops, by many paths.
#pragma once

#include <set>
#include <vector>

#include "src/health/status_table.hpp"

namespace tutti {

class Overlay {
 public:
  // All ranks must be present.
  Overlay(const StatusTable& table, int rank);

  // While no rank has left, two ranks are each other's neighbours or neither is. A neighbour that has left is
  // replaced by another rank of its host, or else of the next host.
  [[nodiscard]] std::set<int> neighbours() const;

 private:
  bool add_from(const std::vector<int>& host, std::set<int>& neighbours) const;

  const StatusTable& table_;
  std::vector<std::vector<int>> hosts_;  // in the order of their lowest ranks
  std::size_t host_ = 0;
  std::size_t place_ = 0;
};

}  // namespace tutti
