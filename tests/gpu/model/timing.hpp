// The model's assumptions about an H100 on NVLink.
#pragma once

#include <string>
#include <string_view>

#include "tests/gpu/model/instruction.hpp"

namespace tutti::gpu_model {

inline constexpr double kCyclesPerMicrosecond = 1980;
inline constexpr int kMultiprocessors = 132;
inline constexpr int kSchedulers = 4;  // in a multiprocessor

// In cycles. The assembler's stall counts cover the instructions that are not listed.
inline constexpr Cycle kBranchCycles = 5;    // beyond the stall count, if it is taken
inline constexpr Cycle kBarrierCycles = 20;  // after the last warp arrives
inline constexpr Cycle kConstantCycles = 25;
inline constexpr Cycle kSharedCycles = 23;
inline constexpr Cycle kL1Cycles = 33;
inline constexpr Cycle kSlowResultCycles = 20;  // conversions, transcendentals and special registers
inline constexpr Cycle kResultCycles = 14;      // any other result that a scoreboard guards
inline constexpr Cycle kOperandCycles = 6;      // until a source register may be overwritten

// The constants that the command line can change.
struct Timing {
  double l2 = 280;  // in cycles
  double dram = 600;
  double one_way = 0.8;  // in microseconds
  double round_trip = 1.7;
  double fence = 0.7;
  double pcie = 1.5;
  double load_rate = 64;  // of one multiprocessor, in bytes a cycle
  double store_rate = 32;
};

constexpr Cycle cycles_in(double microseconds) {
  return static_cast<Cycle>(microseconds * kCyclesPerMicrosecond);
}

// `latencies` is "zero", "low", "central" or "high", and `overrides` is a list such as "l2=280,fence=0.7".
Timing timing_for(std::string_view latencies, std::string_view overrides);
// In the form of `overrides`.
std::string describe(const Timing& timing);

}  // namespace tutti::gpu_model
