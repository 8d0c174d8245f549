// `tutti bench`: plans, launches, measures and reports.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/plan.hpp"
#include "bench/tune/fit.hpp"

namespace tutti::bench {

struct Outputs {
  std::optional<std::string> json;
  std::optional<std::string> json_lines;
  std::optional<std::string> csv;
  std::optional<std::string> html;
  std::optional<std::string> profile;
  int max_error_percent = kMaxErrorPercent;  // the largest median error that a profile's fit may have
  std::string label;
  std::vector<std::string> command;
};

// Throws if the run cannot start, fails, or finds a wrong element.
void run_benchmark(Request request, const Outputs& outputs);

}  // namespace tutti::bench
