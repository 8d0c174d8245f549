#pragma once

#include "tools/simulate/simulator/stepwise.hpp"

namespace tutti::tools {

// An algorithm's time on a cluster at any size, with no walk through tiles or through a ring's repeats.
struct ClosedForm {
  Span first_tile;  // the longest chain of steps
  Span later_tile;  // first_tile again if tiles cannot overlap, and otherwise `busiest`
  Span busiest;     // what one tile asks of the busiest rank or port
  int stripes = 1;

  [[nodiscard]] double seconds(Pipeline pipeline) const;
};

ClosedForm closed_form_of(const Traffic& traffic, const Cluster& cluster);
// The closed form of a symmetric algorithm, computed from rank 0's schedule.
ClosedForm symmetric_closed_form(const Algorithm& algorithm, Schedule schedule, const Cluster& cluster);

}  // namespace tutti::tools
