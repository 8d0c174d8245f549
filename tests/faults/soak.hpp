// A world of the soak: ranks that make random calls and splits, shrink when they must and grow when asked,
// and a director that injects faults. Ranks keep their first numbers here, and a set of them is a mask.
#pragma once

#include <array>
#include <string>

#include "tests/dice.hpp"
#include "tests/faults/child.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::faults {

inline constexpr int kMostRanks = 8;
using Mask = unsigned;
constexpr Mask mask_of(int rank) { return 1U << rank; }

inline Dice dice_for(std::uint64_t seed, std::uint64_t stream) {
  return Dice(seed * 0x9e3779b97f4a7c15 + stream);
}

enum class Phase : std::uint8_t { starting, joining, calling, splitting, growing, shrinking, gave_up, done };

// What one rank shows its director. The atomics order nothing.
struct RankReport {
  std::atomic<pid_t> pid;
  std::atomic<Phase> phase;   // `joining` from its first contact
  std::atomic<Mask> members;  // of the communicator on which it last finished a round
  std::atomic<Mask> blamed;   // in the text of an error, or in the list of failed ranks
  std::atomic<int> rounds;
  std::atomic<bool> ending;                    // the director has killed it, or told it to abort
  std::atomic<Clock::time_point> first_error;  // since the director cleared it
};

struct World {
  World(std::uint64_t soak_seed, int number, const std::string& network);
  [[nodiscard]] std::string title() const;

  std::uint64_t seed;
  int ranks;
  std::string hosts;  // a letter for each rank
  std::string transport;
  const char* algorithm;
  bool rank_makes_id;

  SharedId id;
  Shared<std::array<RankReport, kMostRanks>> reports;
  struct Orders {
    std::atomic<bool> finish;
    std::atomic<bool> has_had_reset;
    std::atomic<int> newcomer{-1};  // the rank to take in; the rank that makes the id sets this back
    tuttiUniqueId grow_id;          // that store publishes these two
    int grown_size;
    std::array<int, kMostRanks> grown_members;
  };
  Shared<Orders> orders;
  bool has_own_network = false;
  Descriptor wakeup;  // wakes the director
};

// These count over all worlds.
struct Counts {
  std::array<std::atomic<int>, 8> kills;  // by the victim's phase
  std::atomic<int> stops;
  std::atomic<int> aborts;
  std::atomic<int> outages;
  std::atomic<int> resets;
  std::atomic<int> splits;
  std::atomic<int> grows;
  std::atomic<int> shrinks;
  std::atomic<int> retries;
  std::atomic<long> calls;
  std::array<std::atomic<double>, 2>
      slowest_error;        // seconds from a kill: with no rank stopped, and with one
  std::atomic<int> faults;  // it also counts those refused at the end
};

inline void run_command(const std::string& command) {
  if (std::system(command.c_str()) != 0) fail(tuttiSystemError, "this failed: {}", command);
}

// Both throw at anything that should not have happened.
void play_rank(const World& world, int rank, bool is_newcomer, Counts& counts);
void direct(const World& world, int faults_in_all, Counts& counts);

}  // namespace tutti::faults
