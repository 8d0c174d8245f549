// The table of all algorithms.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "algorithms/layout.hpp"
#include "algorithms/schedule.hpp"
#include "tutti/detail/core/call.hpp"

namespace tutti {

// A rank's view of a call. `root` is 0 for the collectives that have none. Direct algorithms are given ranks,
// since they reduce in rank order; all others are given positions in the layout.
struct Position {
  int ranks = 1;
  int rank = 0;
  int root = 0;
  const Layout* layout = nullptr;
};

// The properties that a row of the table may declare for its schedules. The verifier proves those on which
// executors rely.
enum Property : std::uint8_t {
  kSymmetric = 1,  // all ranks take the same steps, so the cost model follows only one
  // Each step names the block that it moves, so blocks may differ in length, and empty tiles be left out.
  kUneven = 2,
  // In place, the algorithm may overwrite input before a peer has read it, so its input is never sent
  // zero-copy.
  kOverwritesSentInput = 4,
  // Every rank has one lane, on channel 0, which waits for each tile to come round. So between hosts the
  // other channel runs it too, for every other tile; see Schedule::stripes.
  kStriped = 8
};

struct Algorithm {
  Kind collective;
  const char* family;           // such as "ring", "tree" or "direct"
  const char* name;             // the family's, unless the family has several for this collective
  Schedule (*build)(Position);  // for two ranks or more
  int properties = 0;
  bool single_pass = is("direct");  // a reduction takes one step, over the inputs in rank order

  [[nodiscard]] constexpr bool has(Property property) const { return (properties & property) != 0; }
  [[nodiscard]] constexpr bool is(std::string_view family_name) const { return family == family_name; }
  // True if it is made for several hosts of several ranks.
  [[nodiscard]] constexpr bool is_hierarchical() const {
    return std::string_view(family).starts_with("hierarchical");
  }
};

// A two-level algorithm has at most this many groups, and a rank has a peer in each.
inline constexpr int kMostGroups = 128;

inline constexpr int kMostAlgorithms = 64;  // Preferences has one bit for each
std::span<const Algorithm> all_algorithms();

// Builds one rank's schedule, for any number of ranks. It serves calls both in place and out of place.
Schedule schedule_for(const Algorithm& algorithm, const Layout& layout, int rank = 0, int root = 0);

// Every rank's schedule, in rank order.
std::vector<Schedule> all_schedules(const Algorithm& algorithm, const Layout& layout, int root = 0);

// The one-step schedule of a send to, or a receive from, `peer`.
Schedule pair_schedule(Kind kind, int peer);

}  // namespace tutti
