#pragma once

#include <string>

#include "tools/simulate/simulate.hpp"
#include "tools/simulate/simulator/cluster.hpp"

namespace tutti::tools {

// The cluster that the options and the profile describe. Options win.
Cluster described_cluster(const SimulateRequest& request);
// Describes the cluster in lines of text.
std::string description_of(const Cluster& cluster);

}  // namespace tutti::tools
