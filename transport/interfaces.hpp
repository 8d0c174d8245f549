// This host's network addresses.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti {

// An IPv6 address, or an IPv4 address in its mapped form.
struct Address {
  std::array<std::uint8_t, 16> bytes{};

  static constexpr Address any_ipv4() { return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}}; }
  static Address of(const sockaddr& address);
  // Writes this address and the port to `storage`, and returns the length used.
  socklen_t fill(sockaddr_storage& storage, std::uint16_t port) const;

  [[nodiscard]] bool is_ipv4() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] std::string text() const;
  bool operator==(const Address&) const = default;
};

struct Interface {
  std::string name;
  Address address;
  Address mask;
  bool physical = false;  // see is_backed_by_nic
  int megabits = 0;       // if known

  [[nodiscard]] bool on_same_subnet(const Address& other) const;
};

// True if the folder in /sys/class/net is that of a NIC, or of a bond, VLAN or bridge over one.
bool is_backed_by_nic(const std::filesystem::path& folder);

// Lists each address that is up, except IPv6's link-local ones. The likeliest to be fast come first, and
// loopback last.
std::vector<Interface> interfaces();

Address local_address(const Descriptor& socket);

}  // namespace tutti
