// The arithmetic of tutti/detail/core/arithmetic.hpp, in SIMD lanes. Highway includes this file once for each
// target, hence the unusual include guard.
#if defined(TUTTI_REDUCE_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_REDUCE_LANES
#undef TUTTI_REDUCE_LANES
#else
#define TUTTI_REDUCE_LANES
#endif

#include <hwy/highway.h>

#include "tutti/detail/core/arithmetic.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::host::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename V>
HWY_INLINE V with_canonical_nan(V value) {
  const hn::DFromV<V> d;
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    const hn::RebindToSigned<decltype(d)> di;
    const V nan = BitCast(d, Set(di, hwy::LimitsMax<hn::TFromD<decltype(di)>>()));
    return IfThenElse(IsNaN(value), nan, value);
  } else {
    return value;
  }
}

// A pack is up to `most` neighbouring elements that fill kParts vectors (of tag D) when widened. widen()
// reads one part, and narrow() turns all the parts into one vector (of tag Stored) to write.
template <DataType type, std::size_t most>
struct Pack {
  using Stored = hn::CappedTag<ElementOf<type>, most>;
  using D = Stored;
  static constexpr std::size_t kParts = 1;
  static HWY_INLINE hn::Vec<D> widen(hn::Vec<Stored> stored, std::size_t) { return stored; }
  static HWY_INLINE hn::Vec<Stored> narrow(const hn::Vec<D>* parts) { return with_canonical_nan(*parts); }
};

// Highway's float16 conversions are exact only where they are the hardware's, as on every target used here.
template <std::size_t most>
struct Pack<DataType::float16, most> {
  using D = hn::CappedTag<float, most>;
  using Stored = hn::Rebind<std::uint16_t, D>;
  using Halves = hn::Rebind<hwy::float16_t, D>;
  static constexpr std::size_t kParts = 1;
  static HWY_INLINE hn::Vec<D> widen(hn::Vec<Stored> stored, std::size_t) {
    return PromoteTo(D(), BitCast(Halves(), stored));
  }
  static HWY_INLINE hn::Vec<Stored> narrow(const hn::Vec<D>* parts) {
    return BitCast(Stored(), DemoteTo(Halves(), with_canonical_nan(*parts)));
  }
};

// The parts are the even and the odd elements, so that nothing moves across lanes.
template <std::size_t most>
struct Pack<DataType::bfloat16, most> {
  using D = hn::CappedTag<float, most / 2>;
  using Stored = hn::Repartition<std::uint16_t, D>;
  static constexpr std::size_t kParts = 2;
  static HWY_INLINE hn::Vec<D> widen(hn::Vec<Stored> stored, std::size_t part) {
    const hn::RebindToUnsigned<D> du;
    const auto both = BitCast(du, stored);
    return BitCast(D(), part == 0 ? hn::ShiftLeft<16>(both) : And(both, Set(du, 0xffff0000)));
  }
  static HWY_INLINE hn::Vec<Stored> narrow(const hn::Vec<D>* parts) {
    const hn::RebindToUnsigned<D> du;
    const hn::RebindToSigned<Stored> ds;
    const auto even = BitCast(du, parts[0]);
    const auto odd = BitCast(du, parts[1]);
    const auto kept = OddEven(BitCast(ds, odd), BitCast(ds, hn::ShiftRight<16>(even)));
    const auto dropped = OddEven(BitCast(ds, hn::ShiftLeft<16>(odd)), BitCast(ds, even));
    // Rounds up if past half-way, or half-way from an odd value. Flipping the sign bit subtracts the half.
    const auto one = Set(ds, 1);
    const auto round_up = Gt(Xor(Or(dropped, And(kept, one)), SignBit(ds)), Zero(ds));
    // Every NaN here came from a bfloat16 or is quiet, so its upper half shows that it is one.
    const auto nan = Set(ds, 0x7fff);
    const auto is_nan = Gt(And(kept, nan), Set(ds, 0x7f80));
    return BitCast(Stored(), IfThenElse(is_nan, nan, Sub(kept, VecFromMask(ds, round_up))));
  }
};

template <DataType type, std::size_t most>
struct Float8Pack {
  using D = hn::CappedTag<float, most>;
  using Stored = hn::Rebind<std::uint8_t, D>;
  using F = Format<type>;
  static constexpr std::size_t kParts = 1;

  // Converts through float16: e5m2 is its upper half, and e4m3 shifted one bit lower is a float16 256 times
  // too small.
  static HWY_INLINE hn::Vec<D> widen(hn::Vec<Stored> stored, std::size_t) {
    using Half = Pack<DataType::float16, most>;
    const hn::Rebind<std::int16_t, D> ds;
    const auto upper = hn::ShiftLeft<8>(PromoteTo(ds, stored));
    if constexpr (F::kHasInfinity) {
      return Half::widen(BitCast(typename Half::Stored(), upper), 0);
    } else {
      const auto nan = Set(ds, 0x7f00);
      const auto lowered = AndNot(Set(ds, 0x4000), hn::ShiftRight<1>(upper));
      const auto half = IfThenElse(Eq(And(upper, nan), nan), nan, lowered);
      return Mul(Half::widen(BitCast(typename Half::Stored(), half), 0), Set(D(), 256));
    }
  }

  // This follows SmallFloatFormat::narrow step for step.
  static HWY_INLINE hn::Vec<Stored> narrow(const hn::Vec<D>* parts) {
    const hn::RebindToSigned<D> di;
    const auto exponent_field = Set(di, F::kExponentField);
    const auto smallest_normal = Set(di, F::kSmallestNormal);
    const auto magnitude = BitCast(di, Abs(*parts));
    const auto cut = Min(magnitude, BitCast(di, Set(D(), F::kCeiling)));
    const auto binade = Max(And(cut, exponent_field), smallest_normal);
    const auto power = Add(binade, Set(di, F::kDroppedBits << 23));
    const auto rounded = BitCast(di, Add(BitCast(D(), cut), BitCast(D(), power)));
    auto code = Add(Sub(rounded, power), hn::ShiftRight<F::kDroppedBits>(Sub(binade, smallest_normal)));
    if constexpr (F::kHasInfinity)
      code = IfThenElse(Eq(magnitude, exponent_field), Set(di, F::kInfinityCode), code);
    code = Or(code, And(hn::ShiftRight<24>(BitCast(di, *parts)), Set(di, 0x80)));
    return DemoteTo(Stored(), IfThenElse(Gt(magnitude, exponent_field), Set(di, F::kNanCode), code));
  }
};
template <std::size_t most>
struct Pack<DataType::float8e4m3, most> : Float8Pack<DataType::float8e4m3, most> {};
template <std::size_t most>
struct Pack<DataType::float8e5m2, most> : Float8Pack<DataType::float8e5m2, most> {};

template <typename V>
HWY_INLINE V times(V a, V b) {
  if constexpr (sizeof(hn::TFromV<V>) == 1) {  // x86 cannot multiply bytes
    const hn::DFromV<V> d;
    const hn::Repartition<std::uint16_t, decltype(d)> pairs;
    const auto low = Set(pairs, 0xff);
    const auto even = Mul(BitCast(pairs, a), BitCast(pairs, b));
    const auto odd = Mul(hn::ShiftRight<8>(BitCast(pairs, a)), AndNot(low, BitCast(pairs, b)));
    return BitCast(d, Or(And(even, low), odd));
  } else {
    return Mul(a, b);
  }
}

// On floats, Highway's Min and Max treat NaN and zeros differently from one target to the next.
template <bool greater, typename V>
HWY_INLINE V extreme(V a, V b) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    const V chosen = IfThenElse(Or(IsNaN(a), greater ? Gt(a, b) : Lt(a, b)), a, b);
    return IfThenElse(Eq(a, b), greater ? And(a, b) : Or(a, b), chosen);
  } else {
    return greater ? Max(a, b) : Min(a, b);
  }
}

template <ReduceOp reduce_op, typename V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (reduce_op == ReduceOp::prod) {
    return times(a, b);
  } else if constexpr (reduce_op == ReduceOp::max || reduce_op == ReduceOp::min) {
    return extreme<reduce_op == ReduceOp::max>(a, b);
  } else if constexpr (reduce_op > ReduceOp::mean) {
    return reduce_op == ReduceOp::bit_and ? And(a, b) : reduce_op == ReduceOp::bit_or ? Or(a, b) : Xor(a, b);
  } else {
    return Add(a, b);
  }
}

}  // namespace tutti::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
