// What `tutti explain`, `simulate` and `report` are asked to do, as it was typed. Empty text was not given.
#pragma once

#include <string>
#include <vector>

namespace tutti::learn {

inline constexpr int kMostExplainedRanks = 32;
inline constexpr int kMostSimulatedRanks = 1 << 18;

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

struct ReportRequest {
  std::vector<std::string> files;
  std::string html;
  std::string csv;
};
void report(const ReportRequest& request);

}  // namespace tutti::learn
