// The options of `tutti explain`, as they were typed. An empty string is an option that was not given.
#pragma once

#include <string>

namespace tutti::tools {

inline constexpr int kMostExplainedRanks = 32;

struct ExplainRequest {
  std::string collective = "all_reduce";
  std::string algorithms = "ring";
  int ranks = 0;  // 0 for as many as the input has, or else 4
  int root = 0;
  int ranks_per_host = 0;
  std::string input;
  std::string html;
  std::string svg;
};
void explain(const ExplainRequest& request);

}  // namespace tutti::tools
