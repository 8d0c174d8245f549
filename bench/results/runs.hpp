// Reads back what `tutti bench --json` wrote.
#pragma once

#include <istream>
#include <string>
#include <vector>

#include "algorithms/cost.hpp"

namespace tutti::bench {

inline constexpr const char* kResultsFormat = "tutti-bench";
// The version grows when a field is removed or changes its meaning, not when one is added.
inline constexpr int kResultsVersion = 1;

struct Measurement {
  Call call;
  std::string title;  // the collective with its type, operator and root
  std::string requested;
  std::string algorithm;
  std::uint64_t bytes = 0;
  double time_us = 0;
  double fastest_us = 0;  // the time of the fastest batch
  double slowest_us = 0;
  double busbw_gbs = 0;
  std::uint64_t wrong = 0;
};

struct Run {
  std::string name;
  std::string host;
  std::string label;
  std::string date;
  std::string memory;
  int ranks = 0;
  Layout layout{};
  LinkCost within{};  // the links within a host, as the library saw them
  std::vector<Measurement> rows{};
};

// Reads a run from JSON text. Errors name the run.
Run read_run(const std::string& name, std::istream& json);
// Reads a run from a file, or from stdin if the path is "-".
Run read_run(const std::string& path);

}  // namespace tutti::bench
