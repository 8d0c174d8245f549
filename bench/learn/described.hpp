#pragma once

#include <string>

#include "bench/learn/requests.hpp"
#include "bench/learn/simulator/cluster.hpp"

namespace tutti::learn {

// The cluster that the options and the profile describe. Options win.
Cluster described_cluster(const SimulateRequest& request);
// The same said back, in lines.
std::string description_of(const Cluster& cluster);

}  // namespace tutti::learn
