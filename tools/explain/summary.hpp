// Says what a timeline's collective is for, and what its algorithm costs.
#pragma once

#include <string>
#include <vector>

#include "tools/explain/timeline.hpp"
#include "tools/simulate/simulator/predictor.hpp"

namespace tutti::tools {

std::string purpose_of(const Timeline& timeline);

struct Fact {
  std::string name;
  std::string text;
};
// The rounds, the bytes for each rank, the busiest link and the cost formula.
std::vector<Fact> facts_of(const Timeline& timeline);

// A predictor in which each rank has a link of its own, on which a hop takes 1 and so does a byte.
Predictor on_unit_links(const Algorithm& algorithm, const Layout& layout, int root);

}  // namespace tutti::tools
