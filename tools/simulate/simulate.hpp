// The options of `tutti simulate`, as they were typed. An empty string is an option that was not given.
#pragma once

#include <string>

namespace tutti::tools {

inline constexpr int kMostSimulatedRanks = 1 << 18;

struct SimulateRequest {
  std::string collective = "all_reduce";
  std::string algorithms = "all";
  int ranks = 8;
  int root = 0;
  int ranks_per_host = 0;
  std::string bytes = "1M";
  std::string latency;
  std::string bandwidth;
  std::string overhead;
  std::string intra_latency;
  std::string intra_bandwidth;
  std::string slow_ranks;  // with semicolons between them
  std::string slow_links;
  std::string profile;
  std::string slot;
  bool closed_form = false;
  std::string json;
};
void simulate(const SimulateRequest& request);

}  // namespace tutti::tools
