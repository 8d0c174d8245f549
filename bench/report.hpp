// A run's results, and the ways to show them.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "bench/measure.hpp"

namespace tutti::bench {

struct Report {
  const Machine& machine;
  const Plan& plan;
  std::vector<std::string> command;
  std::string label;
  std::string date;
  std::vector<Placement> placements;
  std::vector<Result> results;
  std::uint64_t gpu_slot_bytes = 0;  // found only for a profile of GPU memory
  int max_error_percent = 0;         // the largest median error that a profile's fit may have
};

// The library's version, such as "0.1.0".
std::string version();
// The current date and time, as a report records them.
std::string now_in_utc();

// Prints each row as it comes, and between rows a line of progress if stderr is a terminal.
class Table {
 public:
  Table(const Report& report, std::FILE* out);

  void announce(const Cell& next) const;
  void add(const Result& result);
  void finish(std::size_t wrong_rows) const;

 private:
  void print(const std::string& text) const;

  const Report& report_;
  std::FILE* out_;
  std::string heading_;
};

// Removes the line of progress, if there can be one.
void erase_progress();

std::string to_json(const Report& report);
// The run's fields and one result's, as an object on one line.
std::string to_json_line(const Report& report, const Result& result);
std::string to_csv(const Report& report);

}  // namespace tutti::bench
