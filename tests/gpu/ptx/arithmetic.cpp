#include "tests/gpu/ptx/arithmetic.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tutti::ptx {
namespace {

// A GPU gives one NaN for all results of single precision or less: every bit is set but the sign.
u32 bits_of(float value) { return std::isnan(value) ? 0x7fffffff : std::bit_cast<u32>(value); }
u64 bits_of(double value) { return std::bit_cast<u64>(value); }

u64 low_bits(u32 count) { return count < 64 ? (u64{1} << count) - 1 : ~u64{0}; }

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<u64>(1023 + exponent) << 52); }

// A "magnitude" is a code without its sign bit.
struct SmallFormat {
  int exponent_bits;
  int mantissa_bits;
  u32 largest;  // the magnitude of the largest finite value
  bool has_infinity;
  bool saturates;

  [[nodiscard]] u32 sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  [[nodiscard]] int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
};
constexpr SmallFormat kF16{5, 10, 0x7bff, true, false};
constexpr SmallFormat kBf16{8, 7, 0x7f7f, true, false};
constexpr SmallFormat kE4m3{4, 3, 0x7e, false, true};
constexpr SmallFormat kE5m2{5, 2, 0x7b, true, true};

template <const SmallFormat& format>
u32 decode(u32 code) {
  const u32 magnitude = code & (format.sign_bit() - 1);
  double value = format.has_infinity && magnitude == format.largest + 1 ? INFINITY : NAN;
  if (magnitude <= format.largest) {
    const int binade = std::max(static_cast<int>(magnitude >> format.mantissa_bits) - 1, 0);
    const u32 units = magnitude - (binade << format.mantissa_bits);
    value = units * power_of_two(format.least_exponent() + binade - format.mantissa_bits);
  }
  return bits_of(static_cast<float>(code == magnitude ? value : -value));
}

template <const SmallFormat& format>
u32 encode(u32 f32) {
  if (std::isnan(AS_f32(f32))) return format.sign_bit() - 1;
  const u32 sign = f32 >> 31 ? format.sign_bit() : 0;
  const u32 limit = format.saturates ? format.largest : format.largest + 1;
  if (std::isinf(AS_f32(f32))) return sign | limit;
  const int exponent = std::max(static_cast<int>(f32 >> 23 & 0xff) - 127, format.least_exponent());
  const u32 units = std::lrint(std::abs(AS_f32(f32)) * power_of_two(format.mantissa_bits - exponent));
  return sign | std::min(((exponent - format.least_exponent()) << format.mantissa_bits) + units, limit);
}

}  // namespace

template <class T>
T extract_field(T from, u32 position, u32 length) {
  position &= 0xff;
  length &= 0xff;
  if (length == 0) return 0;
  // The wider type supplies the copies of the sign bit that lie past the top of `from`.
  const auto field = static_cast<u64>(static_cast<__int128_t>(from) >> std::min(position, 64U));
  const bool negative = std::is_signed_v<T> && (field >> (std::min(length, 64U) - 1) & 1);
  return negative ? field | ~low_bits(length) : field & low_bits(length);
}
template u32 extract_field(u32, u32, u32);
template s32 extract_field(s32, u32, u32);
template u64 extract_field(u64, u32, u32);
template s64 extract_field(s64, u32, u32);

u64 insert_field(u64 field, u64 into, u32 position, u32 length) {
  position &= 0xff;
  if (position >= 64) return into;
  const u64 mask = low_bits(length & 0xff) << position;
  return (into & ~mask) | (field << position & mask);
}

u32 permute(u32 low, u32 high, u32 selectors) {
  const u64 bytes = u64{high} << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const u32 selector = selectors >> 4 * i;
    const u32 byte = bytes >> 8 * (selector & 7) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

u32 look_up_bits(u32 a, u32 b, u32 c, u8 truth_table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row)
    if (truth_table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

u32 add_f32(u32 a, u32 b) { return bits_of(AS_f32(a) + AS_f32(b)); }
u32 subtract_f32(u32 a, u32 b) { return bits_of(AS_f32(a) - AS_f32(b)); }
u32 multiply_f32(u32 a, u32 b) { return bits_of(AS_f32(a) * AS_f32(b)); }
u32 divide_f32(u32 a, u32 b) { return bits_of(AS_f32(a) / AS_f32(b)); }
u64 add_f64(u64 a, u64 b) { return bits_of(AS_f64(a) + AS_f64(b)); }
u64 subtract_f64(u64 a, u64 b) { return bits_of(AS_f64(a) - AS_f64(b)); }
u64 multiply_f64(u64 a, u64 b) { return bits_of(AS_f64(a) * AS_f64(b)); }
u64 divide_f64(u64 a, u64 b) { return bits_of(AS_f64(a) / AS_f64(b)); }

template <class Integer>
Integer truncate(u64 f64) {
  using Limits = std::numeric_limits<Integer>;
  const auto value = AS_f64(f64);
  if (std::isnan(value)) return static_cast<Integer>(u64{1} << (8 * sizeof(Integer) - 1));
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<Integer>(value);
}
template u32 truncate(u64);
template s32 truncate(u64);
template u64 truncate(u64);
template s64 truncate(u64);

u32 from_f16(u16 code) { return decode<kF16>(code); }
u32 from_bf16(u16 code) { return u32{code} << 16; }
u32 from_e4m3(u8 code) { return decode<kE4m3>(code); }
u32 from_e5m2(u8 code) { return decode<kE5m2>(code); }
u16 to_f16(u32 f32) { return encode<kF16>(f32); }
u16 to_bf16(u32 f32) { return encode<kBf16>(f32); }
u8 to_e4m3(u32 f32) { return encode<kE4m3>(f32); }
u8 to_e5m2(u32 f32) { return encode<kE5m2>(f32); }

}  // namespace tutti::ptx
