#pragma once

#include "bench/results/runs.hpp"

namespace tutti::bench {

// One self-contained HTML page that plots the runs.
std::string plots_page(const std::vector<Run>& runs);

}  // namespace tutti::bench
