#pragma once

#include "bench/learn/runs.hpp"

namespace tutti::learn {

// One self-contained HTML page that plots the runs.
std::string plots_page(const std::vector<Run>& runs);

}  // namespace tutti::learn
