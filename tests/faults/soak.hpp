// A world of the soak: ranks that make random calls and shrink when they must, and a director that injects
// faults. Ranks keep their first numbers here, and a set of them is a mask.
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

enum class Phase : std::uint8_t { starting, joining, calling, shrinking, gave_up, done };

// What one rank shows its director. The atomics order nothing.
struct Pulse {
  std::atomic<pid_t> pid;
  std::atomic<Phase> phase;                    // `joining` from its first contact
  std::atomic<Mask> members;                   // of the communicator on which it last finished a round
  std::atomic<Mask> blamed;                    // in the text of an error, or in the list of failed ranks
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
  Shared<std::array<Pulse, kMostRanks>> pulses;
  Shared<std::atomic<bool>> finish;
  Descriptor bell;  // wakes the director
};

// Of all worlds.
struct Tally {
  std::array<std::atomic<int>, 6> kills;  // by the victim's phase
  std::atomic<int> stops;
  std::atomic<int> shrinks;
  std::atomic<int> retries;
  std::atomic<long> calls;
  std::array<std::atomic<double>, 2>
      slowest_error;         // seconds from a kill: with no rank stopped, and with one
  std::atomic<int> tickets;  // one is taken for each fault
};

// Both throw at anything that should not have happened.
void play_rank(const World& world, int rank, Tally& tally);
void direct(const World& world, int faults_in_all, Tally& tally);

}  // namespace tutti::faults
