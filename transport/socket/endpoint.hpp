// Where a listener can be reached.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transport/interfaces.hpp"
#include "transport/socket/secret.hpp"
#include "transport/socket/socket.hpp"

namespace tutti {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = 0;
  std::string name;
  bool is_ambiguous = false;  // it may lead to this host and not to the peer's
};

// The sockets of one listener: one for each address that it is bound to.
using ListeningSockets = std::vector<Descriptor>;

// An endpoint is sent as it lies in memory.
struct Endpoint {
  std::uint64_t netns_id = 0;  // own_netns_id() of the listener
  std::uint16_t port = 0;
  std::uint8_t count = 0;
  std::array<Address, 32> addresses{};  // the best first
  std::array<std::uint8_t, 5> padding{};

  void add(const Address& address);
  [[nodiscard]] std::span<const Address> offered() const {
    return {addresses.data(), std::min<std::size_t>(count, addresses.size())};
  }
};

// All processes on one running kernel have the same boot id.
std::uint64_t own_boot_id();
// This one is the same if they also share a network namespace, and so a loopback interface.
std::uint64_t own_netns_id();

struct ListenOptions {
  std::string interfaces;        // as TUTTI_SOCKET_IFNAME
  std::uint16_t first_port = 0;  // 0 for any
  std::uint16_t last_port = 0;
};

// "eth,ib" picks by prefix, "=eth0" by whole name, and a leading "^" picks all the others.
bool picks(std::string_view pattern, std::string_view interface);

// The addresses that a listener offers, the best first. Throws if the options pick no interface.
std::vector<Address> offered_addresses(const ListenOptions& options);

struct Listener {
  ListeningSockets sockets;
  Endpoint endpoint;
};
struct PortsTaken : Error {
  using Error::Error;
};
// Listens on the picked interfaces alone, or on every address if the options pick none by name. Throws
// PortsTaken if no port in the range is free.
Listener listen_on_tcp(const ListenOptions& options);

// The addresses worth trying from here, the likeliest first.
std::vector<SocketAddress> targets_of(const Endpoint& endpoint);
SocketAddress target_at(const Address& address, std::uint16_t port);

// The abstract Unix socket that a secret names. Each user has another, so users count as separate hosts.
SocketAddress unix_target(const Secret& secret);
// The result is empty if another process listens there.
Descriptor listen_on_unix(const Secret& secret);

}  // namespace tutti
