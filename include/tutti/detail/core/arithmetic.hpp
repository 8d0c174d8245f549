// The definition of Tutti's arithmetic, one element at a time (see docs/arithmetic.md). The GPU kernel runs
// this code, and the host's SIMD kernels give the same bits.
#pragma once

#include <type_traits>

#include "tutti/detail/core/arithmetic_types.hpp"
#include "tutti/detail/core/reduction.hpp"

namespace tutti {

// Integers wrap. No product fuses with a sum: nvcc leaves __fmul_rn alone, and g++ has -ffp-contract=off.
namespace wide {

template <typename Wide>
TUTTI_PORTABLE Wide plus(Wide a, Wide b) {
  if constexpr (std::is_integral_v<Wide>) {
    using Unsigned = std::make_unsigned_t<Wide>;
    return static_cast<Wide>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
  } else {
    return a + b;
  }
}

template <typename Wide>
TUTTI_PORTABLE Wide times(Wide a, Wide b) {
  if constexpr (std::is_integral_v<Wide>) {
    using Unsigned = std::make_unsigned_t<Wide>;
    return static_cast<Wide>(static_cast<Unsigned>(a) * static_cast<Unsigned>(b));
  } else {
    return a * b;
  }
}

#ifdef __CUDA_ARCH__
TUTTI_PORTABLE float times(float a, float b) { return __fmul_rn(a, b); }
TUTTI_PORTABLE double times(double a, double b) { return __dmul_rn(a, b); }
#endif

// The maximum or the minimum of two values. It keeps NaN, and orders -0 below +0.
template <bool greater, typename Wide>
TUTTI_PORTABLE Wide extreme(Wide a, Wide b) {
  if constexpr (std::is_floating_point_v<Wide>) {
    using Signed = std::conditional_t<sizeof(Wide) == 4, std::int32_t, std::int64_t>;
    if (is_nan(a)) return a;
    if (a == b) return (same_bits<Signed>(a) < 0) == greater ? b : a;
  }
  return (greater ? a > b : a < b) ? a : b;
}

template <ReduceOp reduce_op, typename Wide>
TUTTI_PORTABLE Wide combine(Wide a, Wide b) {
  if constexpr (reduce_op == ReduceOp::prod) {
    return times(a, b);
  } else if constexpr (reduce_op == ReduceOp::max || reduce_op == ReduceOp::min) {
    return extreme<reduce_op == ReduceOp::max>(a, b);
  } else if constexpr (reduce_op > ReduceOp::mean) {
    return reduce_op == ReduceOp::bit_and ? a & b : reduce_op == ReduceOp::bit_or ? a | b : a ^ b;
  } else {
    return plus(a, b);
  }
}

template <typename Wide>
TUTTI_PORTABLE bool within(Wide value, Wide bound) {
  return value >= -bound && value <= bound;
}

// A divisor that is a power of two. Multiplying by its reciprocal gives the bits of a division, and is
// faster.
template <typename Wide>
struct PowerOfTwo {
  Wide reciprocal;
  friend TUTTI_PORTABLE Wide operator/(Wide value, PowerOfTwo divisor) {
    return times(value, divisor.reciprocal);
  }
};

}  // namespace wide

// Reduces one element: call start(), add() for each further source in order, and result(). It reads each
// source once, so an array of accumulators reduces a pack in registers.
template <DataType type, ReduceOp reduce_op>
class Accumulator {
 public:
  using Element = ElementOf<type>;
  using Wide = WideOf<type>;

  TUTTI_PORTABLE void start(Element first) {
    value_ = Format<type>::widen(first);
    if constexpr (kCanOverflow) shrunk_ = wide::times(value_, Wide{0x1p-16});
  }

  TUTTI_PORTABLE void add(Element next) {
    const Wide value = Format<type>::widen(next);
    value_ = wide::combine<reduce_op>(value_, value);
    if constexpr (kCanOverflow) shrunk_ += wide::times(value, Wide{0x1p-16});
  }

  // `divisor` serves ReduceOp::mean alone: it is Reduction::divisor(), cast to Wide. For floats it may be a
  // wide::PowerOfTwo.
  template <typename Divisor>
  [[nodiscard]] TUTTI_PORTABLE Element result([[maybe_unused]] Divisor divisor) const {
    if constexpr (reduce_op != ReduceOp::mean) {
      return Format<type>::narrow(value_);
    } else if constexpr (std::is_integral_v<Wide>) {
      const Element wrapped = Format<type>::narrow(value_);
      return divisor == 1 ? wrapped : Format<type>::narrow(Format<type>::widen(wrapped) / divisor);
    } else {
      return Format<type>::narrow(float_mean(divisor));
    }
  }

 private:
  // The sum of a mean overflows only where Wide has no more range than Element.
  static constexpr bool kCanOverflow =
      reduce_op == ReduceOp::mean && (type == DataType::bfloat16 || std::is_floating_point_v<Element>);

  template <typename Divisor>
  [[nodiscard]] TUTTI_PORTABLE Wide float_mean(Divisor divisor) const {
    constexpr Wide kFinite = sizeof(Wide) == 4 ? FLT_MAX : DBL_MAX;
    constexpr Wide kLargest = Format<type>::kLargest;
    const bool overflowed = kCanOverflow && !wide::within(value_, kFinite);
    const Wide sum = overflowed ? shrunk_ : value_;
    if (!wide::within(sum, kFinite)) return sum;  // a source was infinite or NaN
    Wide mean = sum / divisor;
    if (overflowed) mean = wide::times(mean, Wide{0x1p16});
    if (mean > kLargest) return kLargest;
    return mean < -kLargest ? -kLargest : mean;
  }

  Wide value_ = 0;
  Wide shrunk_ = 0;  // the sum of the sources, each times 2^-16
};

// A factor's value. This reads a resident scalar, so call it where that memory can be read.
template <DataType type>
TUTTI_PORTABLE WideOf<type> multiplier_of(Factor factor) {
  if (factor.resident) return Format<type>::widen(*static_cast<const ElementOf<type>*>(factor.resident));
  if constexpr (std::is_integral_v<WideOf<type>>) {
    return static_cast<WideOf<type>>(factor.bits);
  } else {
    return static_cast<WideOf<type>>(same_bits<double>(factor.bits));
  }
}

template <DataType type>
TUTTI_PORTABLE ElementOf<type> scaled(ElementOf<type> element, WideOf<type> multiplier) {
  return Format<type>::narrow(wide::times(Format<type>::widen(element), multiplier));
}

// Turns a run-time value into a compile-time one: with_type(type, [](auto known) {
// f<decltype(known)::value>(); }).
template <auto constant>
struct Known {
  static constexpr auto value = constant;
};

#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <auto first, auto last, typename Visitor>
TUTTI_PORTABLE auto with_known(decltype(first) value, Visitor& visit) {
  if constexpr (first != last) {
    constexpr auto kNext = static_cast<decltype(first)>(static_cast<int>(first) + 1);
    if (value != first) return with_known<kNext, last>(value, visit);
  }
  return visit(Known<first>{});
}

template <typename Visitor>
TUTTI_PORTABLE auto with_type(DataType type, Visitor visit) {
  return with_known<DataType::int8, DataType::float8e5m2>(type, visit);
}

// This does not cover the bitwise operators, which are the same for every type.
template <typename Visitor>
TUTTI_PORTABLE auto with_reduce_op(ReduceOp reduce_op, Visitor visit) {
  return with_known<ReduceOp::sum, ReduceOp::mean>(reduce_op, visit);
}

}  // namespace tutti
