#pragma once

#include "algorithms/direct/all_gather_reduce_scatter.hpp"
#include "algorithms/direct/all_reduce.hpp"
#include "algorithms/direct/reduce.hpp"
#include "algorithms/two_level/groups.hpp"

namespace tutti::algorithms {

// With too few ranks for two groups, a direct algorithm serves.
inline Schedule as_one_group(Schedule direct, Position at) {
  direct.group = at.ranks;
  return direct;
}

inline Schedule two_level_reduce_scatter(Position at) {
  if (at.ranks < Groups::kFewestRanks) return as_one_group(direct_reduce_scatter(at), at);
  const Groups groups(at);
  Builder plan(at, groups.shape());
  groups.reduce_scatter(plan, to(output()));
  return plan.done();
}

// Each result goes back the way that its parts came.
inline Schedule two_level_all_reduce(Position at) {
  if (at.ranks < Groups::kFewestRanks) return as_one_group(two_shot_all_reduce(at), at);
  const Groups groups(at);
  Builder plan(at, groups.shape());
  groups.reduce_scatter(plan, to(output(at.rank)));
  groups.all_gather(plan);
  return plan.done();
}

// Each owner sends its result straight to the root.
inline Schedule two_level_reduce(Position at) {
  if (at.ranks < Groups::kFewestRanks) return as_one_group(two_shot_reduce(at), at);
  const Groups groups(at);
  Builder plan(at, groups.shape());
  groups.reduce_scatter(plan, to(at.rank == at.root ? scratch(0) : peer(at.root)), /*padded=*/true);
  for (int behind = 0; at.rank == at.root && behind < at.ranks; ++behind) {
    if (behind > 0) plan.step(from(peer(at.root - behind)), to(scratch(0)));
    plan.step(from(scratch(0)), to(output(at.root - behind)));
  }
  return plan.done();
}

}  // namespace tutti::algorithms
