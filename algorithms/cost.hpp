// The latency and bandwidth model. Its terms are counted from the schedules, never written by hand.
#pragma once

#include "algorithms/catalogue.hpp"

namespace tutti {

// The model's constants for one kind of link.
struct LinkCost {
  double hop_ns = 0;      // from a message's commit until its receiver sees it
  double message_ns = 0;  // a rank's own work to send or to receive one message
  double byte_ns = 0;     // a rank's own work to send or to receive one byte
  std::uint64_t slot_bytes = 0;
  bool multicasts = false;  // a payload for several peers is written once
  int cores = 0;            // the cores that the ranks share; 0 if each has its own

  bool operator==(const LinkCost&) const = default;
};

inline constexpr LinkCost kSharedMemory{.hop_ns = 120, .message_ns = 15, .byte_ns = 0.025};
// These constants are fitted to scripts/gpu-model and to NVLink's nominal rate. They are not measurements.
inline constexpr LinkCost kNvLink{.hop_ns = 1600, .message_ns = 20, .byte_ns = 0.002};
// The default cost of the network. Its byte_ns is the time in the NIC, which a host's ranks share.
inline constexpr LinkCost kBetweenHosts{.hop_ns = 15000, .message_ns = 2000, .byte_ns = 0.4};
// These times are typical of RDMA, and are not measurements.
inline constexpr LinkCost kRdma{.hop_ns = 3000, .message_ns = 400, .byte_ns = 0.08};

// The cost of that network through NICs of that speed.
LinkCost at_speed(LinkCost network, int megabits);

// The counts that LinkCost's constants multiply, for one tile. Sending and receiving each count, and so does
// reading a member back from a buffer, or reducing a member of the input.
struct CostTerms {
  double hops = 0;
  double messages = 0;
  double members = 0;
  double multicast_members = 0;  // `members`, if a payload for several peers is written only once
  bool operator==(const CostTerms&) const = default;
};

struct Cost {
  CostTerms first_tile;  // for each term, the longest chain of steps that wait for each other
  CostTerms later_tile;  // what each further tile adds once the pipeline is full
  // first_tile and later_tile, counting only the messages between hosts.
  CostTerms first_across;
  CostTerms later_across;
  int through_nic = 0;  // the most members of a tile that any host sends to others, or gets from them
  int blocks = 1;
  int widest = 1;
  CostTerms of_all_ranks{};  // the work of all ranks on one tile

  [[nodiscard]] double nanoseconds(const Call& call, const LinkCost& within,
                                   const LinkCost& between = kBetweenHosts) const;
};

Cost cost_of(const Algorithm& algorithm, const Layout& layout);
// The cost of a send with its receive, within a host and between hosts.
inline constexpr Cost kPairCost{{1, 2, 2, 2}, {0, 1, 1, 1}, {}, {}};
inline constexpr Cost kPairCostAcross{{1, 2, 2, 2}, {0, 1, 1, 1}, {1, 2, 0}, {0, 1, 0}, 1};

}  // namespace tutti
