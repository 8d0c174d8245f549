// The PTX instructions that take more than a C++ expression. Floats are passed as their bits. Nothing here
// shares code with the library, whose arithmetic is under test.
#pragma once

#include "tests/gpu/ptx/integers.hpp"

// These are macros because translated code is compiled without inlining.
#define AS_f32(bits) __builtin_bit_cast(float, bits)
#define AS_f64(bits) __builtin_bit_cast(double, bits)

namespace tutti::ptx {

// PTX leaves the result of a division by zero open, but does not trap as the host would.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return ~T{0};
  return b < 0 && b == static_cast<T>(-1) ? -static_cast<u64>(a) : a / b;
}
template <class T>
T remainder(T a, T b) {
  if (b == 0) return ~T{0};
  return b < 0 && b == static_cast<T>(-1) ? 0 : a % b;
}

template <class T>
T extract_field(T from, u32 position, u32 length);
u64 insert_field(u64 field, u64 into, u32 position, u32 length);
u32 permute(u32 low, u32 high, u32 selectors);
u32 look_up_bits(u32 a, u32 b, u32 c, u8 truth_table);

u32 add_f32(u32 a, u32 b);
u32 subtract_f32(u32 a, u32 b);
u32 multiply_f32(u32 a, u32 b);
u32 divide_f32(u32 a, u32 b);
u64 add_f64(u64 a, u64 b);
u64 subtract_f64(u64 a, u64 b);
u64 multiply_f64(u64 a, u64 b);
u64 divide_f64(u64 a, u64 b);

template <class Integer>
Integer truncate(u64 f64);

// These convert from and to f32. They round to nearest even, and the 8-bit formats saturate.
u32 from_f16(u16 code);
u32 from_bf16(u16 code);
u32 from_e4m3(u8 code);
u32 from_e5m2(u8 code);
u16 to_f16(u32 f32);
u16 to_bf16(u32 f32);
u8 to_e4m3(u32 f32);
u8 to_e5m2(u32 f32);

}  // namespace tutti::ptx
