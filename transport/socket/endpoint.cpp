#include "transport/socket/endpoint.hpp"

#include <fmt/ranges.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "tutti/detail/text/parse.hpp"

namespace tutti {
namespace {

// The kernel picks a port that is free on the first address, and it may be taken on another.
constexpr int kTriesForAnyPort = 16;

std::vector<Interface> picked_interfaces(std::string_view pattern) {
  std::vector<Interface> picked = interfaces();
  std::set<std::string> names;
  for (const Interface& each : picked) names.insert(each.name);
  std::erase_if(picked, [&](const Interface& each) { return !picks(pattern, each.name); });
  if (picked.empty() && !pattern.empty()) {
    fail(tuttiInvalidArgument,
         "TUTTI_SOCKET_IFNAME is \"{}\", which picks no interface that is up and has an address. This host "
         "has: {}.",
         pattern, fmt::format("{}", fmt::join(names, ", ")));
  }
  return picked;
}

// Returns false if the place is taken.
bool try_listen(const Descriptor& socket, const SocketAddress& place) {
  if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&place.storage), place.length) == 0 &&
      listen(socket.get(), SOMAXCONN) == 0)
    return true;
  if (errno != EADDRINUSE) checked(-1, "listen on " + place.name);
  return false;
}

// Listens at one port of all the addresses. The result is empty if the port is taken on any.
std::optional<Listener> try_listen(std::span<const Address> addresses, std::uint16_t port) {
  Listener listener;
  for (const Address& address : addresses) {
    const Descriptor& socket =
        listener.sockets.emplace_back(make_socket(address.is_ipv4() ? AF_INET : AF_INET6));
    set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    // Without this, an IPv6 address cannot be bound until its duplicate address detection has ended.
    set_option(socket, IPPROTO_IP, IP_FREEBIND, 1);
    // A rank's connection then arrives with its hello, so no number of other clients can push it out.
    set_option(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, static_cast<int>(timeouts::kDeferAccept.count()));
    if (!try_listen(socket, target_at(address, port))) return std::nullopt;
    sockaddr_in6 own{};  // the port lies alike in both families
    socklen_t length = sizeof own;
    checked(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &length), "read a socket's port");
    port = ntohs(own.sin6_port);
  }
  listener.endpoint = {.netns_id = own_netns_id(), .port = port};
  return listener;
}

}  // namespace

void Endpoint::add(const Address& address) {
  if (count < addresses.size()) addresses.at(count++) = address;
}

std::uint64_t own_boot_id() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return digest_of(boot);
}

std::uint64_t own_netns_id() {
  std::error_code without_proc;
  return own_boot_id() ^
         digest_of(std::filesystem::read_symlink("/proc/thread-self/ns/net", without_proc).native());
}

bool picks(std::string_view pattern, std::string_view interface) {
  if (pattern.empty()) return true;
  const bool inverse = take_inversion(pattern);
  const bool exact = pattern.starts_with('=');
  return inverse !=
         std::ranges::any_of(list_items(pattern.substr(exact ? 1 : 0)), [&](std::string_view item) {
           const std::string_view name = trimmed(item);
           return exact ? interface == name : interface.starts_with(name);
         });
}

std::vector<Address> offered_addresses(const ListenOptions& options) {
  std::vector<Address> addresses;
  for (const Interface& each : picked_interfaces(options.interfaces)) {
    if (std::ranges::find(addresses, each.address) == addresses.end()) addresses.push_back(each.address);
  }
  // Loopback comes last, so here there is nothing else, and one address reaches all who can call.
  if (!addresses.empty() && addresses.front().is_loopback()) addresses.resize(1);
  return addresses;
}

Listener listen_on_tcp(const ListenOptions& options) {
  const std::vector<Address> offered = offered_addresses(options);
  std::vector<Address> bound = offered;
  // One socket serves both families on all addresses.
  if (options.interfaces.empty() && (offered.empty() || !offered.front().is_loopback()))
    bound = {std::ranges::all_of(offered, &Address::is_ipv4) ? Address::any_ipv4() : Address{}};
  const int tries = options.last_port == 0 ? kTriesForAnyPort : options.last_port - options.first_port + 1;
  for (int tried = 0; tried < tries; ++tried) {
    std::optional<Listener> listener =
        try_listen(bound, options.last_port == 0 ? 0 : options.first_port + tried);
    if (!listener) continue;
    for (const Address& address : offered) listener->endpoint.add(address);
    return std::move(*listener);
  }
  throw PortsTaken(
      tuttiSystemError,
      fmt::format("every TCP port from {} to {} is taken. Each process needs one; widen TUTTI_PORT_RANGE.",
                  options.first_port, options.last_port));
}

std::vector<SocketAddress> targets_of(const Endpoint& endpoint) {
  const bool same_netns = endpoint.netns_id == own_netns_id();
  const std::vector<Interface> own = same_netns ? std::vector<Interface>() : interfaces();
  const auto doubt = [&](const Address& address) {
    if (address.is_loopback()) return same_netns ? 0 : 4;
    if (std::ranges::find(own, address, &Interface::address) != own.end())
      return 3;  // a bridge that both hosts have
    return std::ranges::any_of(own, [&](const Interface& each) { return each.on_same_subnet(address); }) ? 1
                                                                                                         : 2;
  };
  std::vector<Address> addresses(endpoint.offered().begin(), endpoint.offered().end());
  std::ranges::stable_sort(addresses, {}, doubt);
  std::vector<SocketAddress> targets;
  for (const Address& address : addresses) {
    if (address.is_loopback() && !same_netns && !targets.empty()) continue;
    targets.push_back(target_at(address, endpoint.port));
    // If there is no better address, no other answer can come.
    targets.back().is_ambiguous = doubt(address) >= 3 && doubt(addresses.front()) < 3;
  }
  return targets;
}

SocketAddress target_at(const Address& address, std::uint16_t port) {
  SocketAddress target{.name = fmt::format("{} port {}", address.text(), port)};
  target.length = address.fill(target.storage, port);
  return target;
}

SocketAddress unix_target(const Secret& secret) {
  SocketAddress target{.name = "@" + secret.derive(fmt::format("user {}", geteuid())).public_name()};
  auto& address = reinterpret_cast<sockaddr_un&>(target.storage);
  address.sun_family = AF_UNIX;
  target.length =
      offsetof(sockaddr_un, sun_path) + target.name.copy(address.sun_path, sizeof address.sun_path);
  address.sun_path[0] = '\0';
  return target;
}

Descriptor listen_on_unix(const Secret& secret) {
  Descriptor listener = make_socket(AF_UNIX);
  return try_listen(listener, unix_target(secret)) ? std::move(listener) : Descriptor();
}

}  // namespace tutti
