#pragma once

#include <span>

#include "algorithms/step.hpp"

namespace tutti::learn {

// Calls visit(position) for each peer that the places name in that repeat, in the order of their messages.
template <typename Visit>
void for_peers(std::span<const Place> places, int repeat, int ranks, Visit visit) {
  for (const Place& place : places) {
    for (int k = 0; place.where == Where::peer && k < place.count; ++k) visit(place.at(repeat, k, ranks));
  }
}

}  // namespace tutti::learn
