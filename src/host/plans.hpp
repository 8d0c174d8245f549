#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

#include "algorithms/planner.hpp"
#include "algorithms/tiling.hpp"
#include "src/host/fast_path.hpp"

namespace tutti::host {

// How to run every call that differs from `call` only in its number or tag.
struct Plan {
  Call call;
  const Algorithm* algorithm = nullptr;  // null for a send or receive
  const Schedule* schedule = nullptr;
  FastPath* fast_path = nullptr;  // the schedule's, or null if the call cannot take it
  Tiling tiling;
  Reduction reduction;  // without the factor of a premultiplied sum
  ReduceKernel reduce_kernel = nullptr;
  bool uneven = false;
};

// One rank's schedules, each built at its first use.
class Plans {
 public:
  Plans(int rank, const Layout& layout, LinkCost within, LinkCost between, Preferences preferences);

  // The result is valid until the next call of the same kind. What it points to lives as long as this object.
  [[gnu::always_inline]] const Plan& plan_for(const Call& call, bool uneven) {
    Plan& plan = latest_[static_cast<std::size_t>(call.kind)];
    plan.call.number = call.number;
    if (plan.call != call || plan.uneven != uneven || !plan.schedule) replan(plan, call, uneven);
    return plan;
  }

  Planner& planner() { return planner_; }

 private:
  struct Built {
    Schedule schedule;
    FastPath fast_path;
  };

  void replan(Plan& plan, const Call& call, bool uneven);
  Built& built_for(const Call& call, const Algorithm* algorithm);

  int rank_;
  Layout layout_;
  std::uint64_t slot_bytes_;
  Planner planner_;
  std::unordered_map<std::int64_t, Built> built_;
  std::array<Plan, kCollectives + 2> latest_;
  std::array<Built*, kCollectives + 2> latest_built_{};
};

}  // namespace tutti::host
