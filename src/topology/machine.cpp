#include "src/topology/machine.hpp"

#include <fmt/ranges.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/os/write.hpp"

namespace tutti::topology {
namespace {

constexpr int kNowhere = -1;
constexpr Locality kAnywhere{kNowhere, kNowhere, kNowhere, kNowhere};
constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kDisplayClass = 0x03;

std::vector<hwloc_obj_t> all_of(hwloc_topology_t topology, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t next = nullptr; (next = hwloc_get_next_obj_by_type(topology, type, next));)
    objects.push_back(next);
  return objects;
}

// The object and its ancestors, the innermost first.
std::vector<hwloc_obj_t> lineage(hwloc_obj_t object) {
  std::vector<hwloc_obj_t> objects;
  for (; object; object = object->parent) objects.push_back(object);
  return objects;
}

// The names of the OS devices of one type, by how many levels above `origin` their common ancestor is.
std::map<std::ptrdiff_t, std::vector<std::string>> by_distance(hwloc_topology_t topology, hwloc_obj_t origin,
                                                               hwloc_obj_osdev_type_t type) {
  const std::vector<hwloc_obj_t> around = lineage(origin);
  std::map<std::ptrdiff_t, std::vector<std::string>> names;
  for (hwloc_obj_t device : all_of(topology, HWLOC_OBJ_OS_DEVICE)) {
    if (device->attr->osdev.type == type && device->name)
      names[std::ranges::find_first_of(around, lineage(device)) - around.begin()].emplace_back(device->name);
  }
  return names;
}

std::string list_of(hwloc_const_bitmap_t set) {
  std::string text(hwloc_bitmap_list_snprintf(nullptr, 0, set), ' ');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, set);
  return text;
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_gpu(hwloc_topology_t topology, hwloc_obj_t gpu) {
  const auto& pci = gpu->attr->pcidev;
  std::string text = fmt::format("GPU {:04x}:{:02x}:{:02x}.{:x}: NUMA node {}", pci.domain, pci.bus, pci.dev,
                                 pci.func, list_of(hwloc_get_non_io_ancestor_obj(topology, gpu)->nodeset));
  for (const auto& [type, title] : {std::pair{HWLOC_OBJ_OSDEV_OPENFABRICS, "RDMA device"},
                                    std::pair{HWLOC_OBJ_OSDEV_NETWORK, "interface"}}) {
    const auto names = by_distance(topology, gpu, type);
    if (!names.empty())
      text += fmt::format("; nearest {}: {}", title, fmt::join(names.begin()->second, ", "));
  }
  return text + '\n';
}

}  // namespace

const Machine& Machine::here(Detail detail) {
  // The machines are never destroyed, as a communicator's thread may outlive main.
  if (detail == Detail::devices) {
    static const Machine* const with_devices = new Machine(detail);
    return *with_devices;
  }
  static const Machine* const without = new Machine(detail);
  return *without;
}

Machine::Machine(Detail detail, const std::string& xml) {
  const auto check = [](int result) {
    if (result != 0) {
      fail(
          tuttiSystemError,
          "hwloc cannot read this host's topology: {}. Check the HWLOC_ variables, and that /sys is mounted.",
          std::generic_category().message(errno));
    }
  };
  hwloc_topology_t topology = nullptr;
  check(hwloc_topology_init(&topology));
  topology_.reset(topology, hwloc_topology_destroy);
  // Ranks in different control groups must still see the same machine.
  check(hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED));
  // Linux gives all that is needed. These components would move the thread from core to core, start GPU
  // runtimes, or call X servers. Naming one that is not installed fails harmlessly.
  for (const char* component : {"x86", "pci", "cuda", "nvml", "rsmi", "opencl", "levelzero", "gl"})
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  if (detail == Detail::devices)
    check(hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT));
  if (!xml.empty())
    check(hwloc_topology_set_xmlbuffer(topology, xml.c_str(), static_cast<int>(xml.size()) + 1));
  const WriteSignalGuard guard;  // hwloc prints warnings of its own
  check(hwloc_topology_load(topology));
}

// The smallest object that holds the rank.
hwloc_obj* Machine::find(const Affinity& rank) const {
  hwloc_topology_t topology = topology_.get();
  if (hwloc_obj_t gpu = hwloc_get_pcidev_by_busidstring(topology, rank.gpu.c_str())) return gpu;
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> cores(hwloc_bitmap_alloc(),
                                                                        hwloc_bitmap_free);
  hwloc_cpuset_from_glibc_sched_affinity(topology, cores.get(), &rank.cores, sizeof rank.cores);
  hwloc_obj_t covering = hwloc_get_obj_covering_cpuset(topology, cores.get());
  return covering ? covering : hwloc_get_root_obj(topology);
}

Locality Machine::locality(const Affinity& rank) const {
  Locality locality = kAnywhere;
  auto& [package, node, outer, inner] = locality;
  int bridges = 0;
  for (hwloc_obj_t object : lineage(find(rank))) {
    const auto index = static_cast<int>(object->logical_index);
    if (object->type == HWLOC_OBJ_PACKAGE) package = index;
    if (object->nodeset && hwloc_bitmap_weight(object->nodeset) == 1)
      node = hwloc_bitmap_first(object->nodeset);
    if (object->type == HWLOC_OBJ_L3CACHE) outer = index;
    if (object->type == HWLOC_OBJ_L2CACHE) inner = index;
    if (object->type == HWLOC_OBJ_BRIDGE && object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) {
      // A switch shows as two bridges: the device's own port, then the one that all its devices share.
      if (++bridges <= 2) inner = index;
      outer = index;
    }
  }
  return locality;
}

std::vector<std::string> Machine::nearest_devices(const Affinity& rank, int turn) const {
  std::vector<std::string> nearest;
  for (auto& [distance, names] : by_distance(topology_.get(), find(rank), HWLOC_OBJ_OSDEV_OPENFABRICS)) {
    std::ranges::rotate_copy(names, names.begin() + turn % std::ssize(names), std::back_inserter(nearest));
  }
  return nearest;
}

std::string Machine::describe() const {
  hwloc_topology_t topology = topology_.get();
  const auto count = [&](hwloc_obj_type_t type, std::string_view noun) {
    return counted(all_of(topology, type).size(), noun);
  };
  std::string text = fmt::format("{}, {}, {}, {}\n", count(HWLOC_OBJ_PACKAGE, "package"),
                                 count(HWLOC_OBJ_NUMANODE, "NUMA node"), count(HWLOC_OBJ_CORE, "core"),
                                 count(HWLOC_OBJ_PU, "thread"));
  for (hwloc_obj_t node : all_of(topology, HWLOC_OBJ_NUMANODE)) {
    text += fmt::format("NUMA node {}: CPUs {}; {:.1f} GiB\n", node->os_index, list_of(node->cpuset),
                        static_cast<double>(node->attr->numanode.local_memory) / (1 << 30));
  }
  for (const hwloc_obj_type_t level : {HWLOC_OBJ_L3CACHE, HWLOC_OBJ_L2CACHE}) {
    const std::vector<hwloc_obj_t> caches = all_of(topology, level);
    if (caches.empty()) continue;
    const auto& cache = caches.front()->attr->cache;
    text +=
        fmt::format("L{}: {} of {} KiB\n", cache.depth, counted(caches.size(), "cache"), cache.size >> 10);
  }
  for (hwloc_obj_t device : all_of(topology, HWLOC_OBJ_PCI_DEVICE)) {
    const auto& pci = device->attr->pcidev;
    if (pci.vendor_id == kNvidia && pci.class_id >> 8 == kDisplayClass)
      text += describe_gpu(topology, device);
  }
  for (hwloc_obj_t device : all_of(topology, HWLOC_OBJ_OS_DEVICE)) {
    const hwloc_obj_osdev_type_t type = device->attr->osdev.type;
    if (!device->name || (type != HWLOC_OBJ_OSDEV_OPENFABRICS && type != HWLOC_OBJ_OSDEV_NETWORK)) continue;
    text +=
        fmt::format("{} {}: NUMA node {}\n", type == HWLOC_OBJ_OSDEV_NETWORK ? "Interface" : "RDMA device",
                    device->name, list_of(hwloc_get_non_io_ancestor_obj(topology, device)->nodeset));
  }
  return text;
}

Locality locality_here(const Affinity& rank) {
  if (!rank.gpu.empty()) return Machine::here(Machine::Detail::devices).locality(rank);
  if (CPU_COUNT(&rank.cores) >= sysconf(_SC_NPROCESSORS_ONLN)) return kAnywhere;
  return Machine::here(Machine::Detail::processors).locality(rank);
}

std::vector<std::string> nearest_devices_here(const Affinity& rank, int turn) {
  if (access("/sys/class/infiniband", F_OK) != 0) return {};
  return Machine::here(Machine::Detail::devices).nearest_devices(rank, turn);
}

}  // namespace tutti::topology
