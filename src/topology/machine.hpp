// A host's hardware as hwloc sees it: packages, NUMA nodes, caches and, if asked for, the PCI tree.
#pragma once

#include <sched.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "algorithms/layout.hpp"

struct hwloc_topology;
struct hwloc_obj;

namespace tutti::topology {

// A rank is where its GPU is, and otherwise where its cores are.
struct Affinity {
  cpu_set_t cores{};
  std::string gpu{};  // a PCI bus id, such as 0000:3B:00.0, or empty
};

class Machine {
 public:
  // Finding the devices takes far longer than finding the processors.
  enum class Detail : std::uint8_t { processors, devices };

  // The machine that this process runs on. It is discovered at the first call for each detail.
  static const Machine& here(Detail detail);
  // The machine that hwloc's XML describes, or this one if that is empty.
  explicit Machine(Detail detail, const std::string& xml = "");

  // The rank's package and NUMA node, then its PCIe root port and switch, or else its L3 and L2 caches.
  [[nodiscard]] Locality locality(const Affinity& rank) const;
  // All verbs devices, the nearest first. Equally near ones are rotated by `turn`, to spread the ranks over
  // them.
  [[nodiscard]] std::vector<std::string> nearest_devices(const Affinity& rank, int turn) const;
  // Describes in lines of text the packages, NUMA nodes, caches and cores, and the NICs nearest to each GPU.
  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] hwloc_obj* find(const Affinity& rank) const;

  std::shared_ptr<hwloc_topology> topology_;
};

// Machine's two queries, for a rank of this host. They skip hwloc's discovery where it would add nothing.
Locality locality_here(const Affinity& rank);
std::vector<std::string> nearest_devices_here(const Affinity& rank, int turn);

}  // namespace tutti::topology
