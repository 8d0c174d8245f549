// Picks the algorithm for a call, from inputs on which all ranks agree.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "algorithms/catalogue.hpp"
#include "tutti/call.hpp"

namespace tutti {

// The cost model's constants for one kind of link.
struct Fabric {
  double hop_ns = 0;      // from a message's commit until its receiver sees it
  double message_ns = 0;  // a rank's own work to send or to receive one message
  double byte_ns = 0;     // a rank's own work to send or to receive one byte
  std::uint64_t slot_bytes = 0;
  bool multicasts = false;  // a payload for several peers is written once
  int cores = 0;            // that the ranks take turns on; 0 if each has its own

  bool operator==(const Fabric&) const = default;
};

// Between hosts. Its byte_ns is the time in a network card, which a host's ranks share.
inline constexpr Fabric kBetweenHosts{.hop_ns = 15000, .message_ns = 2000, .byte_ns = 0.4};

// The algorithms that the user allows. Plain data, so that ranks can compare theirs.
struct Preferences {
  std::uint64_t excluded = 0;  // one bit for each row of all_algorithms()
  bool operator==(const Preferences&) const = default;
};

// Reads "ring", "all_reduce:tree,broadcast:ring" or a mix; blank or "auto" allows all. `reproducible`
// excludes what does not fold once. Throws tuttiInvalidArgument, naming `setting`, for what cannot be met.
Preferences parse_preferences(std::string_view setting, std::string_view text, bool reproducible);

// With more ranks, direct algorithms need too many links to be chosen for speed alone.
inline constexpr int kMostDirectRanks = 32;

class Planner {
 public:
  // `fabric` joins the ranks of one host.
  Planner(const Layout& layout, Fabric fabric, Preferences preferences, Fabric between = kBetweenHosts);
  Planner(Planner&&) noexcept;
  ~Planner();

  // A row of all_algorithms(), the same on every rank. Allocates only at the first call of each collective
  // and, above kMostDirectRanks, at its first call that must round once.
  const Algorithm& choose(const Call& call);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tutti
