// The twelve element types, written from their definitions. Shares no code with the library.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tutti.h"

namespace tutti::conformance {

// One element, in the low bytes.
using Bits = std::uint64_t;

struct Format {
  const char* name;
  std::size_t size;
  bool is_signed;
  int fraction_bits = 0;  // 0 for an integer
  double largest = 0;

  [[nodiscard]] bool is_float() const { return fraction_bits != 0; }
  [[nodiscard]] Bits sign_bit() const { return Bits{1} << (8 * size - 1); }
  [[nodiscard]] Bits mask() const { return sign_bit() | (sign_bit() - 1); }
  [[nodiscard]] Bits nan() const { return sign_bit() - 1; }

  [[nodiscard]] Bits load(const std::byte* element) const {
    Bits bits = 0;
    std::memcpy(&bits, element, size);
    return bits;
  }

  [[nodiscard]] std::int64_t sign_extended(Bits bits) const {
    return static_cast<std::int64_t>((bits ^ sign_bit()) - sign_bit());
  }

  // Infinity follows the largest finite value, except in e4m3, which has none.
  [[nodiscard]] bool is_nan(Bits bits) const {
    const Bits magnitude = bits & ~sign_bit();
    return magnitude == nan() || magnitude > encode(largest) + 1;
  }

  [[nodiscard]] double decode(Bits bits) const {
    const Bits unit = Bits{1} << fraction_bits;
    const int exponent = static_cast<int>((bits & ~sign_bit()) >> fraction_bits);
    const Bits significand = bits % unit + (exponent == 0 ? 0 : unit);
    double magnitude =
        std::ldexp(static_cast<double>(significand), std::max(exponent, 1) - bias() - fraction_bits);
    if (magnitude > largest) magnitude = is_nan(bits) ? NAN : INFINITY;
    return (bits & sign_bit()) == 0 ? magnitude : -magnitude;
  }

  // Rounds to nearest, ties to even. The value must not overflow.
  [[nodiscard]] Bits encode(double value) const {
    if (std::isnan(value)) return nan();
    const int exponent = std::max(value == 0 ? INT_MIN : std::ilogb(value), 1 - bias());
    const auto significand =
        static_cast<Bits>(std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent)));
    // The significand's leading one, and any carry out of it, adds itself to the exponent field.
    const Bits magnitude = (static_cast<Bits>(exponent + bias() - 1) << fraction_bits) + significand;
    return std::signbit(value) ? magnitude | sign_bit() : magnitude;
  }

  [[nodiscard]] double rounded(double value) const { return decode(encode(value)); }

 private:
  [[nodiscard]] int bias() const { return (1 << (8 * size - 2 - fraction_bits)) - 1; }
};

inline constexpr std::array<Format, tuttiNumTypes> kFormats{{
    {"int8", 1, true},
    {"uint8", 1, false},
    {"int32", 4, true},
    {"uint32", 4, false},
    {"int64", 8, true},
    {"uint64", 8, false},
    {"float16", 2, true, 10, 65504},
    {"float32", 4, true, 23, 0x1.fffffep127},
    {"float64", 8, true, 52, 0x1.fffffffffffffp1023},
    {"bfloat16", 2, true, 7, 0x1.fep127},
    {"float8e4m3", 1, true, 3, 448},
    {"float8e5m2", 1, true, 2, 57344},
}};

static_assert(std::endian::native == std::endian::little);

}  // namespace tutti::conformance
