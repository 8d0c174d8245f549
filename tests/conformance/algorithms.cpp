#include "tests/conformance/algorithms.hpp"

#include <algorithm>

#include "algorithms/catalogue.hpp"

namespace tutti::conformance {

std::vector<const char*> algorithm_choices() {
  std::vector<const char*> choices = {"auto"};
  for (const Algorithm& row : all_algorithms()) {
    for (const char* name : {row.family, row.name}) {
      if (std::ranges::count(choices, std::string_view(name)) == 0) choices.push_back(name);
    }
  }
  return choices;
}

// A name that the collective lacks leaves the choice open.
bool may_run(int collective, std::string_view forced, std::string_view used) {
  bool exists = false;
  bool open = true;
  for (const Algorithm& row : all_algorithms()) {
    if (static_cast<int>(row.collective) != collective) continue;
    const bool named = forced == row.family || forced == row.name;
    if (named && used == row.name) return true;
    exists |= used == row.name;
    open &= !named;
  }
  return exists && open;
}

}  // namespace tutti::conformance
