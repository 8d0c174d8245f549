// Turns what the user asked for, and what the machine has, into a list of cells.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/cell.hpp"
#include "bench/machine.hpp"
#include "src/bootstrap/launcher/job.hpp"

namespace tutti::bench {

// How long to work on each cell. A count left open is fitted to `seconds`.
struct Sampling {
  double seconds = 0.06;
  int warmup_calls = 1;
  int batches = 5;
  std::optional<int> calls_per_batch;
  std::optional<int> samples;
};

// The options as typed.
struct Request {
  std::string collectives = "all";
  std::optional<int> ranks;
  std::optional<std::string> min_bytes;
  std::optional<std::string> max_bytes;
  std::optional<double> factor;
  std::string types = "float32";
  std::string operators = "sum";
  std::string roots = "0";
  std::optional<std::string> algorithms;
  std::optional<std::string> memory;
  std::optional<std::string> gpus;
  std::optional<bool> one_process;
  std::optional<int> ranks_in_process;
  bool in_place = false;
  bool graph = false;
  Sampling sampling;
  std::optional<LaunchedJob> job;  // if a launcher has started the ranks
  bool reproducible = false;       // TUTTI_REPRODUCIBLE is on
};

struct Plan {
  int ranks = 1;
  std::string launcher;   // empty if the command starts the ranks
  std::vector<int> gpus;  // each rank's, of which a launched rank knows only its own; empty on host memory
  bool one_process = false;
  bool in_place = false;
  bool graph = false;
  std::size_t largest_buffer = 0;
  Sampling sampling;
  std::vector<Cell> cells;

  [[nodiscard]] int processes() const { return one_process ? 1 : ranks; }
  [[nodiscard]] const char* memory() const { return gpus.empty() ? "host" : "cuda"; }
};

// Throws if the request cannot be met. `algorithm_is_set` says that the environment has TUTTI_ALGO.
Plan make_plan(const Request& request, const Machine& machine, bool algorithm_is_set);

}  // namespace tutti::bench
