// Proves schedules right by running them on symbols. docs/algorithms.md lists what is proved.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algorithms/catalogue.hpp"

namespace tutti {

// All ranks' schedules, and what they claim to do.
struct Claim {
  Kind collective;
  int root = 0;
  bool folds_once = false;
  std::vector<Schedule> schedules;  // in rank order
  int properties = 0;               // as in Algorithm

  [[nodiscard]] bool has(Property property) const { return (properties & property) != 0; }
};

Claim claim_of(const Algorithm& algorithm, const Layout& layout, int root = 0);

// The first flaw, in words, or nothing if the claim holds whichever of the ranks call in place.
std::optional<std::string> find_flaw(const Claim& claim);

}  // namespace tutti
