// What `tutti bench --json` wrote, read back.
#pragma once

#include <istream>
#include <string>
#include <vector>

#include "algorithms/cost.hpp"

namespace tutti::bench {

inline constexpr const char* kResultsFormat = "tutti-bench";
// Grows when a field is removed or changes its meaning, not when one is added.
inline constexpr int kResultsVersion = 1;

struct Measurement {
  Call call;
  std::string title;  // the collective with its type, operator and root
  std::string requested;
  std::string algorithm;
  std::uint64_t bytes = 0;
  double time_us = 0;
  double fastest_us = 0;  // of the batches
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
  LinkCost within{};  // a host, as the library saw it
  std::vector<Measurement> rows{};
};

// Errors name the run.
Run read_run(const std::string& name, std::istream& json);
// From a file, or from stdin if the path is "-".
Run read_run(const std::string& path);

}  // namespace tutti::bench
