#include "transport/nic_speed.hpp"

#include <algorithm>
#include <fstream>

#include "tutti/detail/os/directory.hpp"

namespace tutti {

int ethernet_megabits(std::span<const Address> addresses, std::span<const Interface> interfaces) {
  for (const Address& address : addresses) {
    const auto found = std::ranges::find(interfaces, address, &Interface::address);
    if (found != interfaces.end() && found->physical) return std::max(found->megabits, 0);
  }
  return 0;
}

int rdma_megabits(const NetworkOptions& options, const std::filesystem::path& root) {
  // A container sees its host's sysfs, even if it has not been given the devices.
  if (names_in(root / "dev/infiniband").empty()) return 0;
  double fastest = 0;
  const std::filesystem::path devices = root / "sys/class/infiniband";
  for (const std::string& device : names_in(devices)) {
    for (const std::string& port : names_in(devices / device / "ports")) {
      if (!options.allows_rdma_port(device, std::stoi(port))) continue;
      // The files hold texts such as "4: ACTIVE" and "100 Gb/sec (4X EDR)".
      constexpr int kActive = 4;
      int state = 0;
      double gigabits = 0;
      std::ifstream(devices / device / "ports" / port / "state") >> state;
      std::ifstream(devices / device / "ports" / port / "rate") >> gigabits;
      if (state == kActive) fastest = std::max(fastest, gigabits);
    }
  }
  return static_cast<int>(fastest * 1000);
}

}  // namespace tutti
