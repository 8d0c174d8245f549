// Which links to measure, and which of them stand out. Pure functions.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

namespace tutti::tools::doctor {

struct LinkSpeed {
  int first = 0;  // the lower rank
  int second = 0;
  bool between_hosts = false;
  double microseconds = 0;  // one way, for a few bytes
  double gigabytes = 0;     // per second, in the slower direction
};

// All pairs if the ranks are few. Otherwise up to eight peers for each rank, near and far.
std::vector<std::pair<int, int>> pairs_to_measure(int ranks);

// Marks the links that are slow beside the others of their kind: within hosts, or between them.
std::vector<bool> slow_links(std::span<const LinkSpeed> links);

// Names each slow rank, then each slow link that no such rank explains, with what to check.
std::vector<std::string> slowness(std::span<const LinkSpeed> links);

std::string links_text(std::span<const LinkSpeed> links);

}  // namespace tutti::tools::doctor
