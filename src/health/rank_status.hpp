// What a rank tells the others about itself. These records are sent as they lie in memory, so any bytes must
// make a valid one, and their flags are integers.
#pragma once

#include <sched.h>

#include <array>
#include <bitset>
#include <cstdint>

#include "algorithms/layout.hpp"
#include "transport/socket/endpoint.hpp"
#include "tutti/detail/core/call.hpp"

namespace tutti {

// A rank publishes this once, at init.
struct PeerInfo {
  std::array<char, 72> host{};
  int pid = 0;
  std::uint32_t process = 0;  // its own_process()
  int leader = 0;             // the rank that made its host's segment
  std::uint32_t has_gpu = 0;
  // What its NICs report, or 0 if they report nothing or the settings do not allow that network.
  int ethernet_megabits = 0;
  int rdma_megabits = 0;
  std::uint64_t node = 0;  // ranks with the same node share their control connections
  std::uint64_t boot_id = 0;
  std::uint64_t settings_digest = 0;
  std::array<char, 160> settings_text{};
  cpu_set_t cores{};
  Locality locality{};
  Endpoint endpoint{};
};
static_assert(std::has_unique_object_representations_v<PeerInfo>, "a gap could carry a secret off the stack");

struct PeerInfoMessage {
  int library_version = TUTTI_VERSION_CODE;  // every version has these first two
  int rank = 0;
  int ranks = 0;
  int padding = 0;
  PeerInfo info{};
};

// A rank's state only moves on. `failed` means that it died, was cut off, or had left when it was needed.
enum class RankState : std::uint32_t { absent, arriving, present, revoked, left, failed };

// How far a rank has come.
struct CallProgress {
  Call last{};              // its latest call on host memory
  Call collective{};        // its latest collective on host memory
  Call on_gpu{};            // the latest collective that its kernels have begun
  std::uint64_t bytes = 0;  // the sum, over its calls, of the larger of each one's input and output
};

// A call that cannot move.
struct WaitRecord {
  std::uint64_t id = 0;  // new whenever the call has moved; 0 if the rank does not wait
  Call call{};
  std::uint64_t serial = 0;   // which message it is, for a tagged call
  std::int64_t since_ms = 0;  // on the rank's wall clock
  int peer = -1;              // the rank that it waits for, or -1 for any rank or one of no rank here
  std::uint16_t on_gpu = 0;
  std::uint16_t elsewhere = 0;  // 1 if the call is one that its process makes on another communicator
};

// A rank's part in choosing the members of a new communicator; see agreement.hpp.
struct MemberVote {
  std::uint64_t members = 0;    // a digest of the list; 0 unless the rank is voting
  std::uint64_t losses = 0;     // a digest of the ranks that it knows to be gone
  std::uint64_t ended = 0;      // a digest of the list and round of its last vote that all had shared
  std::uint32_t round = 0;      // it rises with each vote
  std::uint32_t conflicts = 0;  // how many votes it has ended because the lists differed
  int dissenter = -1;           // a member that is voting for another list
  std::uint32_t reachable = 0;  // 1 if it is known to accept connections
  bool operator==(const MemberVote&) const = default;
};

// A rank's part in deciding whether a new communicator exists; see agreement.hpp.
struct CommitVote {
  std::uint64_t losses = 0;  // a digest of the ranks that it believes no longer
  std::uint32_t ready = 0;
  std::uint32_t committed = 0;
  bool operator==(const CommitVote&) const = default;
};

// A rank publishes this when a status query asks for it, and when its part in a protocol changes.
struct RankStatus {
  std::uint32_t query = 0;     // the latest query that it has answered
  std::uint32_t finished = 0;  // host collectives up to this one have ended, and their data has arrived
  CallProgress progress{};
  WaitRecord wait{};
  std::uint64_t acknowledged = 0;  // these two name a cycle of waits; see deadlock.hpp
  std::uint64_t confirmed = 0;
  MemberVote members{};
  CommitVote commit{};
  std::bitset<TUTTI_MAX_RANKS> cannot_dial{};  // the ranks that it asks to connect from their side
};

}  // namespace tutti
