// Chooses the device, port and GID that two ranks use, by pure functions of their GID tables.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "transport/interfaces.hpp"
#include "transport/network.hpp"

namespace tutti::rdma {

// Among equally fast ports, an earlier fabric is preferred.
enum class Fabric : int { infiniband, roce_v2, roce_v1 };

// One address of one port. It is plain data, since it is sent to the peer.
struct Gid {
  std::array<char, 64> device{};
  int port = 1;
  int index = 0;
  Fabric fabric = Fabric::infiniband;
  int lid = 0;
  int needs_global_route = 0;  // as Ethernet does, and virtual functions on InfiniBand
  int mtu = 0;                 // an ibv_mtu
  int gigabits = 0;
  int distance = 0;  // from the rank
  Address address{};
  Address mask{};

  [[nodiscard]] std::string device_name() const;
  [[nodiscard]] std::string text() const;
};

inline constexpr std::size_t kMostGids = 64;
inline constexpr std::size_t kMostPairings = 4;

// The GIDs that the options allow, the best first, with their distances. Throws if they allow none.
std::vector<Gid> shortlist(std::span<const Gid> table, const NetworkOptions& options);

// The pairs worth trying, in order. Both ends must give the lists in the same order.
using Pairing = std::array<Gid, 2>;
std::vector<Pairing> pairings(std::span<const Gid> first, std::span<const Gid> second);

std::string list_text(std::span<const Gid> gids);

}  // namespace tutti::rdma
