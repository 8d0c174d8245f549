#pragma once

#include <string>

namespace tutti::topology {

// This host in lines of text: its packages, NUMA nodes, caches and cores, and the network cards that are
// nearest to each GPU. It is in the static library tutti_topology.
std::string describe_this_host();

}  // namespace tutti::topology
