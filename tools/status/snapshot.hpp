// What `tutti status` has learnt about a communicator.
#pragma once

#include "tools/status/tables.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti::tools {

enum class Activity : std::uint8_t {
  absent,     // it has not begun its init
  init,       // it waits in init for the other ranks
  running,    // its calls move
  outside,    // it makes no call
  waiting,    // a call of its own cannot move
  elsewhere,  // its process waits on another communicator
  shrinking,  // it is in a shrink or a grow
  stopped,    // its process is on this machine, and is stopped
  silent,     // it has not answered
  revoked,
  left,
  failed
};

struct RankSnapshot {
  Activity activity = Activity::absent;
  std::string host{};
  int pid = 0;                             // 0 if the rank has not been heard of
  std::optional<CallProgress> progress{};  // empty for a rank of another machine that has never answered
  WaitRecord wait{};                       // set only if the activity is `waiting` or `elsewhere`
  double waited_seconds = 0;
};

struct CommunicatorSnapshot {
  std::string name{};
  std::uint64_t hash = 0;
  std::optional<std::string> failure{};
  std::vector<RankSnapshot> ranks{};
};

// Asks all ranks for their status. It takes about two seconds if some do not answer.
std::vector<CommunicatorSnapshot> take_snapshots(const std::vector<CommunicatorTables>& communicators);

// Tells from two answers of a rank, some time apart, whether its calls move. `waited` is the age of the later
// answer's wait.
Activity activity_between(const RankStatus& earlier, const RankStatus& later, Seconds waited);

}  // namespace tutti::tools
