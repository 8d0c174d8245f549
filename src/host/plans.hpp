#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

#include "algorithms/planner.hpp"
#include "algorithms/tiling.hpp"

namespace tutti::host {

struct Plan {
  Call call;                             // the plan serves every call that differs only in its number
  const Algorithm* algorithm = nullptr;  // null for a send or receive
  const Schedule* schedule = nullptr;
  Tiling tiling;
  bool uneven = false;
};

// One rank's schedules, each built at its first use.
class Plans {
 public:
  Plans(int rank, const Layout& layout, LinkCost within, LinkCost between, Preferences preferences);

  // The result is valid until the next call of the same kind. Its schedule lives as long as this object.
  const Plan& plan_for(const Call& call, bool uneven) {
    Plan& plan = latest_[static_cast<std::size_t>(call.kind)];
    plan.call.number = call.number;
    if (plan.call != call || plan.uneven != uneven || !plan.schedule) [[unlikely]]
      plan = make_plan(call, uneven);
    return plan;
  }

  Planner& planner() { return planner_; }

 private:
  Plan make_plan(const Call& call, bool uneven);

  int rank_;
  Layout layout_;
  std::uint64_t slot_bytes_;
  Planner planner_;
  std::unordered_map<std::int64_t, Schedule> schedules_;
  std::array<Plan, kCollectives + 2> latest_;
};

}  // namespace tutti::host
