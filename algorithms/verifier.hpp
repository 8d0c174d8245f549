// Proves schedules right by running them on symbols. docs/algorithms.md lists what is proved.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algorithms/catalogue.hpp"

namespace tutti {

// All ranks' schedules, with the collective and the properties that the verifier is to prove for them.
struct Claim {
  Kind collective;
  int root = 0;
  bool single_pass = false;
  std::vector<Schedule> schedules;  // in rank order
  int properties = 0;               // as in Algorithm

  [[nodiscard]] bool has(Property property) const { return (properties & property) != 0; }
};

Claim claim_of(const Algorithm& algorithm, const Layout& layout, int root = 0);

// Describes the first violation, or returns nothing if the schedules are right whichever ranks call in place.
std::optional<std::string> find_flaw(const Claim& claim);

}  // namespace tutti
