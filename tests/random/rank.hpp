// One rank of a program, run on the library.
#pragma once

#include <array>
#include <atomic>

#include "tests/faults/child.hpp"
#include "tests/random/reference.hpp"

namespace tutti::random_programs {

// What one thread of a rank has seen. It is read once the rank's process has ended.
struct Report {
  using Text = std::array<char, 1000>;
  Text doing;        // empty when the thread has ended
  Text first_error;  // of the library
  Text fault;        // the first thing that no program may see, such as wrong data
};

// Lies in memory that all processes of a run share. The atomics publish nothing.
struct Progress {
  std::atomic<int> arrivals;  // of ranks, at all meetings so far
  std::atomic<bool> setup_failed;
  std::array<std::array<Report, kMostThreads>, kMostRanks> reports;
};

struct Run {
  const Program& program;
  const Reference& reference;
  int timeout_ms;  // 0 for none
  faults::SharedId id{};
  faults::Shared<Progress> progress{};
};

void run_rank(const Run& run, int rank);

}  // namespace tutti::random_programs
