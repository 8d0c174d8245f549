// Integer division by a constant in SIMD lanes, which have no instruction for it. It multiplies by a
// reciprocal, as in Granlund and Montgomery's "Division by invariant integers using multiplication". Highway
// includes this file once for each target, hence the unusual include guard.
#if defined(TUTTI_DIVIDE_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_DIVIDE_LANES
#undef TUTTI_DIVIDE_LANES
#else
#define TUTTI_DIVIDE_LANES
#endif

#include <hwy/highway.h>

#include <bit>
#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace tutti::host::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Divides lanes of T, rounding toward zero. The divisor is from 2 to 65,535.
template <typename T>
class Divider {
 public:
  explicit Divider(std::uint32_t divisor) : shift_(static_cast<int>(std::bit_width(divisor - 1)) - 1) {
    if constexpr (sizeof(T) == 1) {
      multiplier_ = (0xffff + divisor) / divisor;
    } else {
      const __uint128_t excess = std::bit_ceil(divisor) - divisor;
      multiplier_ = static_cast<std::uint64_t>((excess << 8 * sizeof(T)) / divisor) + 1;
    }
  }

  template <typename V>
  HWY_INLINE V operator()(V value) const {
    const hn::DFromV<V> d;
    const hn::RebindToUnsigned<decltype(d)> du;
    if constexpr (std::is_signed_v<T>) {
      const auto sign = BitCast(du, VecFromMask(d, Lt(value, Zero(d))));
      return BitCast(d, Sub(Xor(quotient(Sub(Xor(BitCast(du, value), sign), sign)), sign), sign));
    } else {
      return quotient(value);
    }
  }

 private:
  template <typename V>
  [[nodiscard]] HWY_INLINE V quotient(V value) const {
    if constexpr (sizeof(T) == 1) {
      // A reciprocal of 16 bits is exact enough for bytes.
      const hn::DFromV<V> d;
      const hn::Repartition<std::uint16_t, decltype(d)> pairs;
      const auto multiplier = Set(pairs, multiplier_);
      const auto even = MulHigh(And(BitCast(pairs, value), Set(pairs, 0xff)), multiplier);
      const auto odd = MulHigh(hn::ShiftRight<8>(BitCast(pairs, value)), multiplier);
      return BitCast(d, Or(even, hn::ShiftLeft<8>(odd)));
    } else {
      const V high = high_half_of_product(value);
      return ShiftRightSame(Add(high, hn::ShiftRight<1>(Sub(value, high))), shift_);
    }
  }

  // SIMD multiplies only 32 bits by 32, so the product is made of such parts.
  template <typename V>
  [[nodiscard]] HWY_INLINE V high_half_of_product(V value) const {
    const hn::DFromV<V> d;
    const hn::Repartition<std::uint32_t, decltype(d)> halves;
    const hn::Repartition<std::uint64_t, decltype(d)> wholes;
    const auto lower = BitCast(halves, value);
    const auto upper = BitCast(halves, hn::ShiftRight<32>(BitCast(wholes, value)));
    const auto by_lower = Set(halves, static_cast<std::uint32_t>(multiplier_));
    const auto carry = hn::ShiftRight<32>(MulEven(lower, by_lower));
    if constexpr (sizeof(T) == 4) {
      return OddEven(BitCast(d, MulEven(upper, by_lower)), BitCast(d, carry));
    } else {
      const auto by_upper = Set(halves, static_cast<std::uint32_t>(multiplier_ >> 32));
      const auto first = Add(MulEven(upper, by_lower), carry);
      const auto second = Add(MulEven(lower, by_upper), And(first, Set(wholes, 0xffffffff)));
      return Add(MulEven(upper, by_upper), Add(hn::ShiftRight<32>(first), hn::ShiftRight<32>(second)));
    }
  }

  int shift_;
  std::uint64_t multiplier_;
};

}  // namespace tutti::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
