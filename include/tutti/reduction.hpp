// How an operator becomes the two things that a step can do: scale this rank's input, and fold sources.
#pragma once

#include <cstdint>

#include "tutti/call.hpp"

namespace tutti {

// `mean` is a sum divided by a divisor; on floats, finite sources give a finite result.
enum class Fold : std::uint8_t { sum, prod, max, min, mean, bit_and, bit_or, bit_xor };

// A multiplier. It holds the bits of an integer, or of a double for the float types.
struct Factor {
  std::uint64_t bits = 0;
  const void* resident = nullptr;  // if set, one element to read in place of `bits` when the call runs
};

struct Reduction {
  Factor factor;
  double last_divisor = 1;  // for the step that finishes a mean; all others divide by 1
  Fold fold = Fold::sum;
  bool scales_input = false;  // multiply by `factor`, and round to the type, wherever input is read
};

// `folds_once` says that one step sees every rank's input. `premultiplier` serves premul_sum alone.
inline Reduction reduction_for(const Call& call, Factor premultiplier, int ranks, bool folds_once) {
  if (call.op == Operator::premul_sum) return {premultiplier, 1, Fold::sum, true};
  if (call.op == Operator::barrier) return {};
  if (call.op >= Operator::bit_and) return {{}, 1, static_cast<Fold>(static_cast<int>(call.op) - 1), false};
  if (call.op != Operator::avg) return {{}, 1, static_cast<Fold>(call.op), false};
  if (folds_once || !is_float(call.type)) return {{}, static_cast<double>(ranks), Fold::mean, false};
  // Partial sums travel in the element type, so they shrink first by a power of two, which is exact.
  double shrink = 1;
  while (shrink * ranks > 1) shrink /= 2;
  return {{__builtin_bit_cast(std::uint64_t, shrink), nullptr}, shrink * ranks, Fold::mean, true};
}

}  // namespace tutti
