// Each data type as stored (Element) and as computed with (Wide), and the conversions between the two.
#pragma once

#include <cfloat>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tutti/detail/core/call.hpp"

namespace tutti {

#ifdef __CUDA_ARCH__
inline constexpr bool kGpuConvertsFp8 = __CUDA_ARCH__ >= 890;
#endif

// Stands in for std::bit_cast, which device code cannot call.
template <typename To, typename From>
TUTTI_PORTABLE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <typename Float>
TUTTI_PORTABLE bool is_nan(Float value) {
  return value != value;  // NOLINT(misc-redundant-expression): this defines NaN, on the GPU too
}

template <typename Stored, typename Computed = Stored>
struct IntegerFormat {
  using Element = Stored;
  using Wide = Computed;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number
  TUTTI_PORTABLE static Wide widen(Element element) { return element; }
  TUTTI_PORTABLE static Element narrow(Wide value) { return static_cast<Element>(value); }
};

template <typename Float, typename Bits>
struct NativeFloatFormat {
  using Element = Float;
  using Wide = Float;
  static constexpr Wide kLargest = sizeof(Float) == 4 ? FLT_MAX : DBL_MAX;
  TUTTI_PORTABLE static Wide widen(Element element) { return element; }
  TUTTI_PORTABLE static Element narrow(Wide value) {
    return is_nan(value) ? same_bits<Float>(~Bits{0} >> 1) : value;
  }
};

// bfloat16, which is the upper half of a float32.
struct BrainFloatFormat {
  using Element = std::uint16_t;
  using Wide = float;
  static constexpr Wide kLargest = 0x1.fep127F;
  TUTTI_PORTABLE static Wide widen(Element element) { return same_bits<float>(std::uint32_t{element} << 16); }
  TUTTI_PORTABLE static Element narrow(Wide value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    Element element;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(element) : "f"(value));
    return element;
#else
    const auto bits = same_bits<std::uint32_t>(value);
    return static_cast<Element>(is_nan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
  }
};

// A float with fewer exponent bits than float32. A "code" is an element without its sign.
template <typename Stored, int mantissa_bits, int largest, bool has_infinity>
struct SmallFloatFormat {
  using Element = Stored;
  using Wide = float;
  static constexpr Wide kLargest = largest;
  static constexpr int kSignBit = 8 * sizeof(Element) - 1;
  static constexpr int kDroppedBits = 23 - mantissa_bits;
  static constexpr int kBias = (1 << (kSignBit - mantissa_bits - 1)) - 1;
  static constexpr std::uint32_t kNanCode = (1U << kSignBit) - 1;
  static constexpr std::uint32_t kInfinityCode = kNanCode >> mantissa_bits << mantissa_bits;
  static constexpr bool kHasInfinity = has_infinity;
  // Magnitudes are cut to this before rounding: fp8 saturates, while 2^16 is float16's infinity.
  static constexpr Wide kCeiling = sizeof(Element) == 1 ? kLargest : 0x1p16F;
  // These two constants are bit patterns of a float32.
  static constexpr std::uint32_t kExponentField = 0x7f800000;
  static constexpr std::uint32_t kSmallestNormal = (128 - kBias) << 23;

  TUTTI_PORTABLE static Wide widen(Element element) {
#ifdef __CUDA_ARCH__
    if constexpr (has_infinity || kGpuConvertsFp8) {
      auto half =
          static_cast<std::uint16_t>(element << (15 - kSignBit));  // e5m2 is the upper half of a float16
      if constexpr (!has_infinity) {
        std::uint32_t halves;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<std::uint16_t>(element)));
        half = static_cast<std::uint16_t>(halves);
      }
      Wide value;
      asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
      return value;
    } else
#endif
    {
      const std::uint32_t code = element & kNanCode;
      std::uint32_t bits = (code << kDroppedBits) + ((127 - kBias) << 23);
      if (code >= (has_infinity ? kInfinityCode : kNanCode)) bits |= kExponentField;
      constexpr float kSmallest = 1.0F / (1 << (kBias - 1 + mantissa_bits));
      if (code >> mantissa_bits == 0) bits = same_bits<std::uint32_t>(static_cast<float>(code) * kSmallest);
      return same_bits<float>(bits | (element ^ code) << (31 - kSignBit));
    }
  }

  TUTTI_PORTABLE static Element narrow(Wide value) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Element) == 2) {
      Element element;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(element) : "f"(value));
      return element;
      // For e5m2 this conversion would saturate infinity.
    } else if constexpr (!has_infinity && kGpuConvertsFp8) {
      std::uint16_t pair;
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
      return static_cast<Element>(is_nan(value) ? kNanCode : pair);
    } else
#endif
    {
      const auto bits = same_bits<std::uint32_t>(value);
      const std::uint32_t magnitude = bits & 0x7fffffff;
      const std::uint32_t code =
          has_infinity && magnitude == kExponentField ? kInfinityCode : nearest_code(magnitude);
      return static_cast<Element>(magnitude > kExponentField ? kNanCode : code | bits >> 31 << kSignBit);
    }
  }

 private:
  // Adding a power of two whose last place is the result's last place makes the adder do the rounding.
  TUTTI_PORTABLE static std::uint32_t nearest_code(std::uint32_t magnitude) {
    const auto ceiling = same_bits<std::uint32_t>(kCeiling);
    const std::uint32_t cut = magnitude < ceiling ? magnitude : ceiling;
    const std::uint32_t binade = cut < kSmallestNormal ? kSmallestNormal : cut & kExponentField;
    const std::uint32_t power = binade + (kDroppedBits << 23);
    const auto rounded = same_bits<std::uint32_t>(same_bits<float>(cut) + same_bits<float>(power));
    return rounded - power + ((binade - kSmallestNormal) >> kDroppedBits);
  }
};

// widen() is exact. narrow() wraps an integer; it rounds a float to nearest even and makes NaN canonical.
template <DataType type>
struct Format;
// clang-format off
template <> struct Format<DataType::int8> : IntegerFormat<std::int8_t, std::int32_t> {};
template <> struct Format<DataType::uint8> : IntegerFormat<std::uint8_t, std::uint32_t> {};
template <> struct Format<DataType::int32> : IntegerFormat<std::int32_t> {};
template <> struct Format<DataType::uint32> : IntegerFormat<std::uint32_t> {};
template <> struct Format<DataType::int64> : IntegerFormat<std::int64_t> {};
template <> struct Format<DataType::uint64> : IntegerFormat<std::uint64_t> {};
template <> struct Format<DataType::float16> : SmallFloatFormat<std::uint16_t, 10, 65504, true> {};
template <> struct Format<DataType::float32> : NativeFloatFormat<float, std::uint32_t> {};
template <> struct Format<DataType::float64> : NativeFloatFormat<double, std::uint64_t> {};
template <> struct Format<DataType::bfloat16> : BrainFloatFormat {};
template <> struct Format<DataType::float8e4m3> : SmallFloatFormat<std::uint8_t, 3, 448, false> {};
template <> struct Format<DataType::float8e5m2> : SmallFloatFormat<std::uint8_t, 2, 57344, true> {};
// clang-format on

template <DataType type>
using ElementOf = typename Format<type>::Element;
template <DataType type>
using WideOf = typename Format<type>::Wide;

}  // namespace tutti
