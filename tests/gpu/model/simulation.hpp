// Runs the launches of several GPUs together, on one clock.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tests/gpu/model/program.hpp"
#include "tests/gpu/model/timing.hpp"
#include "tests/standin/control.hpp"

namespace tutti::gpu_model {

struct WarpName {
  int gpu = 0;
  int block = 0;
  int warp = 0;
};

struct Conditions {
  Timing timing;
  std::vector<std::uint64_t> uncached{};  // the allocations that are too large for the L2 cache
  std::optional<WarpName> traced{};
};

// All GPUs start at once, and each runs its launches in order. Returns the microseconds until the last warp
// exits. Throws if a kernel faults or hangs.
double simulate(const Program& program, std::span<const standin::Launch> launches,
                const Conditions& conditions);

}  // namespace tutti::gpu_model
