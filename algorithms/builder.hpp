// The functions with which algorithms write their schedules. Block and peer numbers are taken modulo the
// number of ranks.
#pragma once

#include <array>

#include "algorithms/catalogue.hpp"
#include "algorithms/schedule.hpp"

namespace tutti::algorithms {

// A number that may rise or fall by one with each repeat of a step, as `me - 1 - i` does.
struct Index {
  int start;
  int stride;
  constexpr Index(int first, int per_repeat = 0) : start(first), stride(per_repeat) {}
};
inline constexpr Index i{0, 1};
constexpr Index operator+(int left, Index right) { return {left + right.start, right.stride}; }
constexpr Index operator-(int left, Index right) { return {left - right.start, -right.stride}; }

constexpr Place place(Where where, Index index, int count = 1, int spacing = 1) {
  return {where, static_cast<std::int8_t>(index.stride), static_cast<std::int16_t>(spacing), index.start,
          count};
}
// A buffer that holds a single block needs no number.
constexpr Place input(Index block = 0) { return place(Where::input, block); }
constexpr Place output(Index block = 0) { return place(Where::output, block); }
constexpr Place scratch(Index block) { return place(Where::scratch, block); }
constexpr Place peer(Index rank) { return place(Where::peer, rank); }
constexpr Place peers(Index first, int count, int spacing = 1) {
  return place(Where::peer, first, count, spacing);
}
inline constexpr Place nowhere = peers(0, 0);

// The two sides of a step. Places with a count of 0 are left out.
using Places = std::array<Place, kMaxPlaces>;
struct Sources {
  Places places;
};
struct Destinations {
  Places places;
};
constexpr Sources from(Place a, Place b = nowhere, Place c = nowhere, Place d = nowhere) {
  return {{a, b, c, d}};
}
constexpr Destinations to(Place a, Place b = nowhere, Place c = nowhere, Place d = nowhere) {
  return {{a, b, c, d}};
}

// How many blocks a step handles at once; see Step::width and Step::run.
struct Members {
  int width = 1;
  int run = 0;
};
constexpr Members width(int members, int run = 0) { return {members, run}; }

// How many hops lead from the root to this rank, going up in rank and wrapping round.
constexpr int past_root(Position at) { return (at.rank - at.root + at.ranks) % at.ranks; }

// The fields of Schedule that are the same on all ranks.
struct Shape {
  int blocks = 1;
  int widest = 1;
  int group = 0;
};

// Writes one rank's schedule. A step with no repeats or no members is left out.
class Builder {
 public:
  explicit Builder(Position at, Shape shape = {});

  // Starts a lane, and returns its number. A schedule with a single lane need not ask for it.
  int lane(int channel, int after = -1);

  void step(Sources sources, Destinations destinations, Members members = {});
  void repeat(int times, Sources sources, Destinations destinations);
  // Adds a step that completes the reduction.
  void finish(Sources sources, Destinations destinations);

  Schedule done();

 private:
  void add(int repeats, const Sources& sources, const Destinations& destinations, Members members);

  int ranks_;
  Schedule schedule_;
};

}  // namespace tutti::algorithms
