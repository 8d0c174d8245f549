// The latency and bandwidth model. Its terms are counted from the schedules, never written by hand.
#pragma once

#include "algorithms/catalogue.hpp"
#include "algorithms/planner.hpp"

namespace tutti {

// What one tile takes. Sending and receiving each count, and so does reading a member back from a buffer.
struct Effort {
  int hops = 0;
  int messages = 0;
  int members = 0;
  bool operator==(const Effort&) const = default;
};

struct Cost {
  Effort first_tile;  // for each term, the longest chain of steps that wait for each other
  Effort later_tile;  // what each further tile adds once the pipeline is full
  int blocks = 1;
  int widest = 1;

  [[nodiscard]] double nanoseconds(const Call& call, const Fabric& fabric) const;
};

Cost cost_of(const Algorithm& algorithm, int ranks);

}  // namespace tutti
