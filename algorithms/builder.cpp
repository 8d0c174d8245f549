#include "algorithms/builder.hpp"

#include <span>
#include <utility>

namespace tutti::algorithms {
namespace {

// Stores the places that name something, with indices in [0, ranks), and returns how many there are.
std::uint8_t store(const Places& places, std::span<Place, kMaxPlaces> stored, int ranks) {
  std::uint8_t count = 0;
  for (Place next : places) {
    next.index = (next.index % ranks + ranks) % ranks;
    if (next.count > 0) stored[count++] = next;
  }
  return count;
}

}  // namespace

Builder::Builder(Position at, Shape shape)
    : ranks_(at.ranks), schedule_{{}, {}, shape.blocks, shape.widest, {}, shape.group} {}

int Builder::lane(int channel, int after) {
  schedule_.lanes.push_back({static_cast<int>(schedule_.steps.size()), 0, channel, after});
  return static_cast<int>(schedule_.lanes.size()) - 1;
}

void Builder::step(Sources sources, Destinations destinations, Members members) {
  add(1, sources, destinations, members);
}

void Builder::repeat(int times, Sources sources, Destinations destinations) {
  add(times, sources, destinations, {});
}

void Builder::finish(Sources sources, Destinations destinations) {
  step(sources, destinations);
  schedule_.steps.back().finishes = true;
}

Schedule Builder::done() { return std::move(schedule_); }

void Builder::add(int repeats, const Sources& sources, const Destinations& destinations, Members members) {
  if (repeats == 0 || members.width == 0) return;
  if (schedule_.lanes.empty()) lane(0);
  Step& step = schedule_.steps.emplace_back();
  step.source_count = store(sources.places, step.sources, ranks_);
  step.destination_count = store(destinations.places, step.destinations, ranks_);
  step.repeats = repeats;
  step.width = members.width;
  step.run = members.run;
  ++schedule_.lanes.back().step_count;
}

}  // namespace tutti::algorithms
