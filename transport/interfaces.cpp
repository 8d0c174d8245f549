#include "transport/interfaces.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <tuple>

#include "tutti/detail/os/directory.hpp"

namespace tutti {
namespace {

constexpr std::size_t kIpv4At = 12;

}  // namespace

Address Address::of(const sockaddr& address) {
  Address result = any_ipv4();
  if (address.sa_family == AF_INET) {
    std::memcpy(&result.bytes[kIpv4At], &reinterpret_cast<const sockaddr_in&>(address).sin_addr, 4);
  } else {
    std::memcpy(result.bytes.data(), &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, 16);
  }
  return result;
}

socklen_t Address::fill(sockaddr_storage& storage, std::uint16_t port) const {
  sockaddr_in four{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {}, .sin_zero = {}};
  sockaddr_in6 six{.sin6_family = AF_INET6,
                   .sin6_port = htons(port),
                   .sin6_flowinfo = 0,
                   .sin6_addr = {},
                   .sin6_scope_id = 0};
  std::memcpy(&four.sin_addr, &bytes[kIpv4At], 4);
  std::memcpy(&six.sin6_addr, bytes.data(), 16);
  const socklen_t length = is_ipv4() ? sizeof four : sizeof six;
  std::memcpy(&storage, is_ipv4() ? static_cast<void*>(&four) : &six, length);
  return length;
}

bool Address::is_ipv4() const { return std::memcmp(bytes.data(), any_ipv4().bytes.data(), kIpv4At) == 0; }

bool Address::is_loopback() const {
  return is_ipv4() ? bytes[kIpv4At] == IN_LOOPBACKNET : std::memcmp(bytes.data(), &in6addr_loopback, 16) == 0;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &bytes[is_ipv4() ? kIpv4At : 0], text.data(), text.size());
}

bool Interface::on_same_subnet(const Address& other) const {
  for (std::size_t i = 0; i < mask.bytes.size(); ++i) {
    if (((address.bytes[i] ^ other.bytes[i]) & mask.bytes[i]) != 0) return false;
  }
  return address.is_ipv4() == other.is_ipv4();
}

bool is_backed_by_nic(const std::filesystem::path& folder) {
  return std::ranges::any_of(names_in(folder), [&](const std::string& name) {
    return name == "device" || (name.starts_with("lower_") && is_backed_by_nic(folder / name));
  });
}

std::vector<Interface> interfaces() {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  std::vector<Interface> found;
  for (const ifaddrs* each = first; each; each = each->ifa_next) {
    const int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (each->ifa_flags & IFF_UP) == 0) continue;
    if (family == AF_INET6 &&
        IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(each->ifa_addr)->sin6_addr))
      continue;
    Interface interface { each->ifa_name, Address::of(*each->ifa_addr), Address::of(*each->ifa_netmask) };
    // A second IPv4 address may go by a label, such as eth0:1.
    const std::string folder = "/sys/class/net/" + interface.name.substr(0, interface.name.find(':'));
    interface.physical = is_backed_by_nic(folder);
    if (interface.physical) std::ifstream(folder + "/speed") >> interface.megabits;
    found.push_back(std::move(interface));
  }
  std::ranges::stable_sort(found, {}, [](const Interface& each) {
    return std::tuple(each.address.is_loopback(), !each.physical, -each.megabits);
  });
  return found;
}

Address local_address(const Descriptor& socket) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  checked(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&storage), &length),
          "read a socket's address");
  return Address::of(reinterpret_cast<const sockaddr&>(storage));
}

}  // namespace tutti
