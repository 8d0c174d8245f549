// Writes hwloc's XML for a server with 8 GPUs.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

namespace tutti::topology {

// A server with two packages and 32 cores, in L3 caches of four. Each PCIe switch has a root port of its own.
// GPUs and NICs are numbered along the machine; NIC k is mlx5_k, with the interface ibk.
struct Server {
  int nodes_per_package = 1;
  int gpus_per_switch = 2;
  int nics_per_switch = 2;

  static std::string bus_id(int gpu) { return fmt::format("0000:{:02X}:00.0", gpu_bus(gpu)); }

  [[nodiscard]] std::string xml() const {
    const int nodes = 2 * nodes_per_package;
    const auto node = [&](int index) {
      const int cores = 32 / nodes;
      const int switches = 8 / gpus_per_switch / nodes;
      return holder("Group", index, cores,
                    holder("NUMANode", index, cores, "", R"(local_memory="68719476736")") +
                        some(index, cores / 4, [&](int cache) { return l3(cache); }) +
                        some(index, switches, [&](int which) { return pci_switch(which); }));
    };
    const auto package = [&](int index) {
      return holder("Package", index, 16, some(index, nodes_per_package, node));
    };
    return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">\n" +
           holder("Machine", 0, 32, some(0, 2, package)) + "</topology>\n";
  }

 private:
  static int gpu_bus(int gpu) { return 0x1a + 16 * gpu; }

  // The `count` parts of the whole that has this index.
  template <typename Write>
  static std::string some(int index, int count, Write write) {
    std::string text;
    for (int k = 0; k < count; ++k) text += write(index * count + k);
    return text;
  }

  [[nodiscard]] std::string holder(const char* type, int index, int cores, const std::string& inside,
                                   const char* more = "") const {
    const auto bits = [](int first, int count) { return ((std::uint64_t{1} << count) - 1) << first; };
    const int node_cores = 16 / nodes_per_package;
    return fmt::format(
        R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" nodeset="{3:#x}" complete_nodeset="{3:#x}" {4}>{5}</object>)",
        type, index, bits(index * cores, cores),
        bits(index * cores / node_cores, (cores + node_cores - 1) / node_cores), more, inside);
  }

  [[nodiscard]] std::string l3(int index) const {
    const auto core = [&](int which) { return holder("Core", which, 1, holder("PU", which, 1, "")); };
    return holder("L3Cache", index, 4, some(index, 4, core),
                  R"(cache_size="33554432" depth="3" cache_type="0")");
  }

  static std::string bridge(const char* kind, int bus, const std::string& inside) {
    return fmt::format(
        R"(<object type="Bridge" bridge_type="{0}" depth="0" bridge_pci="0000:[{1:02x}-ff]" pci_busid="0000:{1:02x}:01.0">{2}</object>)",
        kind, bus, inside);
  }

  static std::string device(int bus, const char* kind, const std::string& inside) {
    return bridge(
        "1-1", bus,
        fmt::format(
            R"(<object type="PCIDev" pci_busid="0000:{:02x}:00.0" pci_type="{} [0000:0000] 00">{}</object>)",
            bus, kind, inside));
  }

  [[nodiscard]] std::string pci_switch(int index) const {
    const auto gpu = [](int which) { return device(gpu_bus(which), "0302 [10de:2330]", ""); };
    const auto nic = [](int which) {
      return device(
          0xa0 + which, "0207 [15b3:1021]",
          fmt::format(
              R"(<object type="OSDev" name="ib{0}" osdev_type="2"/><object type="OSDev" name="mlx5_{0}" osdev_type="3"/>)",
              which));
    };
    const std::string ports = some(index, gpus_per_switch, gpu) + some(index, nics_per_switch, nic);
    return bridge("0-1", index, bridge("1-1", index, bridge("1-1", 8 + index, ports)));
  }
};

}  // namespace tutti::topology
