// How an operator becomes the two things that a step can do: scale this rank's input, and reduce sources.
#pragma once

#include <bit>
#include <cstdint>

#include "tutti/detail/core/call.hpp"

namespace tutti {

// `mean` is a sum divided by a divisor; on floats, finite sources give a finite result.
enum class ReduceOp : std::uint8_t { sum, prod, max, min, mean, bit_and, bit_or, bit_xor };

// A multiplier. It holds the bits of an integer, or of a double for the float types.
struct Factor {
  std::uint64_t bits = 0;
  const void* resident = nullptr;  // if set, one element to read in place of `bits` when the call runs
};

struct Reduction {
  Factor factor;
  double last_divisor = 1;    // for the step that finishes a mean
  float partial_divisor = 1;  // for the other steps of a mean
  ReduceOp reduce_op = ReduceOp::sum;
  bool scales_input = false;  // multiply by `factor`, and round to the type, wherever input is read

  [[nodiscard]] TUTTI_PORTABLE double divisor(bool finishes) const {
    return finishes ? last_divisor : partial_divisor;
  }
};

// The reduction that carries out the call's operator. `group` is Schedule::group. Only premul_sum uses
// `premultiplier`.
inline Reduction reduction_for(const Call& call, Factor premultiplier, int ranks, int group) {
  if (call.op == Operator::premul_sum) return {.factor = premultiplier, .scales_input = true};
  if (call.op == Operator::barrier) return {};
  Reduction reduction;
  reduction.reduce_op =
      static_cast<ReduceOp>(static_cast<int>(call.op) - (call.op >= Operator::bit_and ? 1 : 0));
  if (call.op != Operator::avg) return reduction;
  reduction.last_divisor = ranks;
  if (group == ranks || !is_float(call.type)) return reduction;
  // Partial sums travel in the element type, so they shrink first by a power of two, which is exact. A
  // group's sum shrinks before it is rounded, so that small inputs lose nothing.
  const double shrink = std::bit_ceil<unsigned>(group != 0 ? group : ranks);
  reduction.last_divisor /= shrink;
  if (group != 0) {
    reduction.partial_divisor = static_cast<float>(shrink);
  } else {
    reduction.factor.bits = std::bit_cast<std::uint64_t>(1 / shrink);
    reduction.scales_input = true;
  }
  return reduction;
}

}  // namespace tutti
