// The parts of gpu_limits. Each prints as it goes, and throws if it finds a wrong result.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tutti::bench {

struct Scale {
  std::size_t bytes = std::size_t{256} << 20;  // the largest buffer
  int runs = 9;                                // the median of this many runs is taken
};

void print_targets(const Scale& scale);
void print_between_processes(const Scale& scale);
void print_constants(const Scale& scale);
// Each of `lists` is NAME=VALUE,VALUE...
void sweep(const std::string& path, const std::vector<std::string>& lists);

}  // namespace tutti::bench
