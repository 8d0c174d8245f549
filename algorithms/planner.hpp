// Picks the algorithm for a call, from inputs on which all ranks agree.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "algorithms/cost.hpp"

namespace tutti {

// The algorithms that the user allows. Plain data, so that ranks can compare theirs.
struct Preferences {
  std::uint64_t excluded = 0;  // one bit for each row of all_algorithms()
  bool operator==(const Preferences&) const = default;
};

// Reads "ring", "all_reduce:tree,broadcast:ring" or a mix; blank or "auto" allows all. `reproducible`
// excludes what is not single-pass. Throws tuttiInvalidArgument, naming `setting`, for what cannot be met.
Preferences parse_preferences(std::string_view setting, std::string_view text, bool reproducible);

// With more ranks, direct algorithms need too many links to be chosen for speed alone.
inline constexpr int kMostDirectRanks = 32;

class Planner {
 public:
  // `within` is the cost of a link within a host, and `between` that of the network.
  Planner(Layout layout, LinkCost within, Preferences preferences, LinkCost between = kBetweenHosts)
      : layout_(std::move(layout)), within_(within), between_(between), preferences_(preferences) {}

  // Returns a row of all_algorithms(), the same on every rank. `uneven` says that the call's blocks differ in
  // length. Sizes that share their four leading bits get one answer, which is kept. Allocates only at the
  // first call of each collective, at its first uneven call and, above kMostDirectRanks, at its first call on
  // narrow floats.
  const Algorithm& choose(const Call& call, bool uneven = false);

  // The cost model's time for a call of that rank, by the algorithm that would run.
  double nanoseconds(const Call& call, bool uneven, int rank);

 private:
  struct Candidate {
    const Algorithm* algorithm;
    Cost cost;
  };
  // The algorithms that compete for one sort of call.
  struct Shortlist {
    std::vector<Candidate> candidates;
    std::vector<const Algorithm*> choices;  // by size class; null until a call has asked
  };

  // What a call asks of its algorithm.
  struct Needs {
    Kind collective;
    bool few_roundings = false;
    bool uneven = false;
  };

  [[nodiscard]] std::vector<const Algorithm*> allowed(Needs needs) const;
  Shortlist& list_for(Needs needs);
  void fill(Needs needs);
  Shortlist& shortlist(const Call& call, bool uneven);

  Layout layout_;
  LinkCost within_;
  LinkCost between_;
  Preferences preferences_;
  std::array<Shortlist, 4 * kCollectives> lists_;
};

}  // namespace tutti
