// Runs a program in forked processes, and judges what its ranks saw.
#pragma once

#include "tests/random/program.hpp"

namespace tutti::random_programs {

struct Verdict {
  std::string failure;  // empty if the library did right
  std::string details;  // each thread's error or last call, and what the ranks printed
  bool timed_out = false;
};

// The calling process must have no other thread. A run that takes over `hang_seconds` counts as a hang.
Verdict run_program(const Program& program, double hang_seconds);

}  // namespace tutti::random_programs
