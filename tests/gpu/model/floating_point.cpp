// Floating-point instructions. The conversions do not use the library's own, since they are part of what
// checks it.
#include <cfenv>
#include <cmath>
#include <limits>

#include "tests/gpu/model/execution.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {
namespace {

constexpr std::uint32_t kSignBit = 1U << 31;
constexpr std::uint32_t kCanonicalNan = 0x7fff'ffff;

// A format narrower than float32. The three codes are of magnitudes.
struct NarrowFormat {
  int exponent_bits;
  int fraction_bits;
  std::uint32_t largest;
  std::uint32_t infinity;  // the NaN, if the format has no infinity
  std::uint32_t nan;

  [[nodiscard]] int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  [[nodiscard]] int sign_shift() const { return exponent_bits + fraction_bits; }

  // Rounds to the nearest, and a tie to the even code.
  [[nodiscard]] std::uint32_t encode(float value, bool saturate = false) const {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    if (std::isnan(value)) return nan;
    const int biased = static_cast<int>(bits >> 23 & 0xff);
    const int exponent = std::max(biased, 1) - 127;
    const std::uint32_t significand = (bits & 0x7f'ffff) | (biased != 0 ? 1U << 23 : 0);
    const int dropped = std::min(23 - fraction_bits + std::max(least_exponent() - exponent, 0), 30);
    const std::uint32_t rounded =
        (significand + (1U << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    const std::uint32_t code = (std::max(exponent - least_exponent(), 0) << fraction_bits) + rounded;
    return std::min(code, saturate ? largest : infinity) | bits >> 31 << sign_shift();
  }

  // Only for formats with fewer exponent bits than float32.
  [[nodiscard]] float decode(std::uint32_t code) const {
    const std::uint32_t magnitude = code & nan;
    const float sign = (code >> sign_shift() & 1) != 0 ? -1 : 1;
    if (magnitude > infinity || magnitude == nan) return std::numeric_limits<float>::quiet_NaN();
    if (magnitude == infinity) return sign * std::numeric_limits<float>::infinity();
    const std::uint32_t above_least = std::max(magnitude >> fraction_bits, 1U) - 1;
    const auto unit = std::bit_cast<float>((127 + least_exponent() - fraction_bits + above_least) << 23);
    return sign * unit * static_cast<float>(magnitude - (above_least << fraction_bits));
  }
};
constexpr NarrowFormat kHalf{5, 10, 0x7bff, 0x7c00, 0x7fff};
constexpr NarrowFormat kBfloat{8, 7, 0x7f7f, 0x7f80, 0x7fff};
constexpr NarrowFormat kE4m3{4, 3, 0x7e, 0x7f, 0x7f};
constexpr NarrowFormat kE5m2{5, 2, 0x7b, 0x7c, 0x7f};

Lanes with_sign_modifiers(const Lanes& bits, const Operand& operand) {
  const std::uint32_t kept = operand.absolute ? ~kSignBit : ~0U;
  const std::uint32_t flipped = operand.negated ? kSignBit : 0;
  return each_lane([&](int lane) { return (bits[lane] & kept) ^ flipped; });
}

Lanes flush_subnormals(const Lanes& bits) {
  return each_lane(
      [&](int lane) { return (bits[lane] & 0x7f80'0000) == 0 ? bits[lane] & kSignBit : bits[lane]; });
}

PerLane<float> floats(const Execution& x, int number) {
  const Lanes bits = with_sign_modifiers(x.bits(number), x.operand(number));
  return std::bit_cast<PerLane<float>>(x.has("FTZ") ? flush_subnormals(bits) : bits);
}

// An immediate is a double's high word.
PerLane<double> doubles(const Execution& x, int number) {
  const Operand& operand = x.operand(number);
  const Lanes high = with_sign_modifiers(
      operand.broadcast ? *operand.broadcast : x.warp.registers[operand.index + 1], operand);
  const Lanes& low = x.warp.registers[operand.index];
  return each_lane(
      [&](int lane) { return std::bit_cast<double>(std::uint64_t{high[lane]} << 32 | low[lane]); });
}

template <typename Compute>
void write_floats(Execution& x, Compute compute) {
  const auto bits = std::bit_cast<Lanes>(each_lane([&](int lane) -> float { return compute(lane); }));
  const Lanes result = each_lane(
      [&](int lane) { return (bits[lane] & ~kSignBit) > 0x7f80'0000 ? kCanonicalNan : bits[lane]; });
  x.write(x.has("FTZ") ? flush_subnormals(result) : result);
}

template <typename Compute>
void write_doubles(Execution& x, Compute compute) {
  x.write_pair(each_lane([&](int lane) { return std::bit_cast<std::uint64_t>(compute(lane)); }));
}

// Runs an instruction under the rounding mode that its modifiers name.
template <void (*kExecute)(Execution&)>
void rounded(Execution& x) {
  if (!x.has("RP") && !x.has("RM") && !x.has("RZ")) return kExecute(x);
  if (x.has("RZ"))
    std::fesetround(FE_TOWARDZERO);
  else
    std::fesetround(x.has("RP") ? FE_UPWARD : FE_DOWNWARD);
  kExecute(x);
  std::fesetround(FE_TONEAREST);
}

void add_floats(Execution& x) {
  write_floats(x, [a = floats(x, 1), b = floats(x, 2)](int lane) { return a[lane] + b[lane]; });
}
void multiply_floats(Execution& x) {
  write_floats(x, [a = floats(x, 1), b = floats(x, 2)](int lane) { return a[lane] * b[lane]; });
}
void fuse_floats(Execution& x) {
  write_floats(x, [a = floats(x, 1), b = floats(x, 2), c = floats(x, 3)](int lane) {
    return std::fma(a[lane], b[lane], c[lane]);
  });
}
void add_doubles(Execution& x) {
  write_doubles(x, [a = doubles(x, 1), b = doubles(x, 2)](int lane) { return a[lane] + b[lane]; });
}
void multiply_doubles(Execution& x) {
  write_doubles(x, [a = doubles(x, 1), b = doubles(x, 2)](int lane) { return a[lane] * b[lane]; });
}
void fuse_doubles(Execution& x) {
  write_doubles(x, [a = doubles(x, 1), b = doubles(x, 2), c = doubles(x, 3)](int lane) {
    return std::fma(a[lane], b[lane], c[lane]);
  });
}

void compare_floats(Execution& x) { x.set_combined(x.compare(floats(x, 2), floats(x, 3))); }
void compare_doubles(Execution& x) { x.set_combined(x.compare(doubles(x, 2), doubles(x, 3))); }

void select_float(Execution& x) {
  x.write(choose(x.test(3), with_sign_modifiers(x.bits(1), x.operand(1)),
                 with_sign_modifiers(x.bits(2), x.operand(2))));
}

// Operand 3 is true for the minimum. -0 is less than +0, and only the modifier NAN lets one NaN win.
void float_min_max(Execution& x) {
  write_floats(x,
               [a = floats(x, 1), b = floats(x, 2), least = x.test(3), keeps_nan = x.has("NAN")](int lane) {
                 if (std::isnan(a[lane])) return keeps_nan ? a[lane] : b[lane];
                 if (std::isnan(b[lane])) return keeps_nan ? b[lane] : a[lane];
                 const bool less = a[lane] < b[lane] || (a[lane] == b[lane] && std::signbit(a[lane]));
                 return less == includes(least, lane) ? a[lane] : b[lane];
               });
}

// FCHK sends a division to the slow path, which is right for all operands, when an exponent is extreme.
void check_division(Execution& x) {
  x.written = x.now + kSlowResultCycles;
  x.set(x.operand(0), lanes_where([&](int lane) {
          const int dividend = static_cast<int>(x.bits(1)[lane] >> 23 & 0xff) - 127;
          const int divisor = static_cast<int>(x.bits(2)[lane] >> 23 & 0xff) - 127;
          return std::abs(dividend) > 95 || std::abs(divisor) > 95 || std::abs(dividend - divisor) > 90;
        }));
}

// The hardware approximates these. The code that nvcc puts round them corrects the last bits.
void transcendental(Execution& x) {
  x.written = x.now + kSlowResultCycles;
  if (x.has("RCP64H")) {
    x.write_each([high = with_sign_modifiers(x.bits(1), x.operand(1))](int lane) {
      return std::bit_cast<std::uint64_t>(1 / std::bit_cast<double>(std::uint64_t{high[lane]} << 32)) >> 32;
    });
  } else {
    write_floats(
        x, [&, a = floats(x, 1)](int lane) { return 1 / (x.has("RSQ") ? std::sqrt(a[lane]) : a[lane]); });
  }
}

// The forms of HADD2 and HFMA2 that nvcc uses to widen a half and to load an immediate.
void widen_half(Execution& x) {
  if (!x.has("F32") || x.operand(1).index != kZeroRegister)
    fail(tuttiInternalError, "arithmetic on halves is not modelled");
  const int shift = x.has("H1_H1") ? 16 : 0;
  const auto wide = each_lane([&a = x.bits(2), shift](int lane) { return kHalf.decode(a[lane] >> shift); });
  const auto result =
      std::bit_cast<PerLane<float>>(with_sign_modifiers(std::bit_cast<Lanes>(wide), x.operand(2)));
  write_floats(x, [&](int lane) { return result[lane]; });
}

void load_halves(Execution& x) {
  if (x.operand(1).index != kZeroRegister || x.operand(3).kind != Operand::Kind::immediate)
    fail(tuttiInternalError, "arithmetic on halves is not modelled");
  x.write(x.bits(3));
}

template <const NarrowFormat& kFormat>
void pack_as(Execution& x) {
  const bool saturate = x.has("SATFINITE");
  const Lanes& upper = x.has("PACK_AB_MERGE_C") ? x.bits(3) : x.warp.registers[kZeroRegister];
  x.write_each([&, a = floats(x, 1), b = floats(x, 2)](int lane) {
    return upper[lane] << 16 | kFormat.encode(a[lane], saturate) << (kFormat.sign_shift() + 1) |
           kFormat.encode(b[lane], saturate);
  });
}

// F2FP narrows two floats into one register, or widens two 8-bit floats to halves.
void convert_pair(Execution& x) {
  if (x.has("UNPACK_B")) {
    const NarrowFormat& format = x.has("E4M3") ? kE4m3 : kE5m2;
    return x.write_each([&](int lane) {
      const std::uint32_t codes = x.bits(1)[lane] >> x.part_shift();
      return kHalf.encode(format.decode(codes >> 8)) << 16 | kHalf.encode(format.decode(codes));
    });
  }
  if (x.has("E4M3")) return pack_as<kE4m3>(x);
  if (x.has("E5M2")) return pack_as<kE5m2>(x);
  return x.has("BF16") ? pack_as<kBfloat>(x) : pack_as<kHalf>(x);
}

void narrow_double(Execution& x) {
  write_floats(x, [a = doubles(x, 1)](int lane) { return static_cast<float>(a[lane]); });
}

// F2F.F32.F64 and F2F.F64.F32 differ only in the order of their modifiers.
void convert_float(Execution& x) {
  x.written = x.now + kSlowResultCycles;
  if (x.has("F64") && x.instruction.text.find(".F32.F64") != std::string::npos) return narrow_double(x);
  if (x.has("F64") && x.has("F32"))
    return write_doubles(x, [a = floats(x, 1)](int lane) { return static_cast<double>(a[lane]); });
  if (x.instruction.text.find("16.F32") == std::string::npos)
    fail(tuttiInternalError, "this conversion is not modelled");
  x.write_each([&, a = floats(x, 1)](int lane) { return (x.has("BF16") ? kBfloat : kHalf).encode(a[lane]); });
}

template <typename Integer>
void convert_from(Execution& x) {
  const auto sources = sizeof(Integer) == 8 ? x.pair(x.operand(1).index) : each_lane([&](int lane) {
    return std::uint64_t{x.bits(1)[lane] >> x.part_shift()};
  });
  if (x.has("F64"))
    write_doubles(x, [&](int lane) { return static_cast<double>(static_cast<Integer>(sources[lane])); });
  else
    write_floats(x, [&](int lane) { return static_cast<float>(static_cast<Integer>(sources[lane])); });
}

void integer_to_float(Execution& x) {
  x.written = x.now + kSlowResultCycles;
  if (x.has("U64")) return convert_from<std::uint64_t>(x);
  if (x.has("S64")) return convert_from<std::int64_t>(x);
  if (x.has("U32")) return convert_from<std::uint32_t>(x);
  if (x.has("U16")) return convert_from<std::uint16_t>(x);
  if (x.has("S16")) return convert_from<std::int16_t>(x);
  if (x.has("U8")) return convert_from<std::uint8_t>(x);
  return x.has("S8") ? convert_from<std::int8_t>(x) : convert_from<std::int32_t>(x);
}

// Saturates, and takes NaN to 0.
template <typename Integer>
void convert_to(Execution& x) {
  using Limits = std::numeric_limits<Integer>;
  const auto sources =
      x.has("F64") ? doubles(x, 1) : each_lane([a = floats(x, 1)](int lane) -> double { return a[lane]; });
  const auto results = each_lane([&](int lane) -> std::uint64_t {
    const double whole = x.has("TRUNC") ? std::trunc(sources[lane]) : std::nearbyint(sources[lane]);
    if (std::isnan(whole)) return 0;
    if (whole <= static_cast<double>(Limits::min())) return Limits::min();
    return whole >= std::ldexp(1, Limits::digits) ? Limits::max() : static_cast<Integer>(whole);
  });
  if (sizeof(Integer) == 8)
    x.write_pair(results);
  else
    x.write_each([&](int lane) { return results[lane]; });
}

void float_to_integer(Execution& x) {
  x.written = x.now + kSlowResultCycles;
  if (x.has("U64")) return convert_to<std::uint64_t>(x);
  if (x.has("S64")) return convert_to<std::int64_t>(x);
  return x.has("U32") ? convert_to<std::uint32_t>(x) : convert_to<std::int32_t>(x);
}

constexpr std::string_view kFloatComparisons =
    "LT LE GT GE EQ NE LTU LEU GTU GEU EQU NEU NAN NUM AND OR XOR FTZ";

constexpr auto kFloatingPointOpcodes = std::to_array<Opcode>({
    {"DADD", rounded<add_doubles>, "RP RM RZ"},
    {"DFMA", rounded<fuse_doubles>, "RP RM RZ"},
    {"DMUL", rounded<multiply_doubles>, "RP RM RZ"},
    {"DSETP", compare_doubles, kFloatComparisons},
    {"F2F", convert_float, "F16 BF16 F32 F64", Pipe::transcendental},
    {"F2FP", convert_pair, "F16 BF16 E4M3 E5M2 F32 SATFINITE PACK_AB PACK_AB_MERGE_C UNPACK_B H1", Pipe::alu},
    {"F2I", float_to_integer, "U32 U64 S64 F64 FTZ TRUNC NTZ", Pipe::transcendental},
    {"FADD", rounded<add_floats>, "FTZ RP RM RZ"},
    {"FCHK", check_division, "", Pipe::transcendental},
    {"FFMA", rounded<fuse_floats>, "FTZ RP RM RZ"},
    {"FMNMX", float_min_max, "FTZ NAN", Pipe::alu},
    {"FMUL", rounded<multiply_floats>, "FTZ RP RM RZ"},
    {"FSEL", select_float, "", Pipe::alu},
    {"FSETP", compare_floats, kFloatComparisons, Pipe::alu},
    {"HADD2", widen_half, "F32 H0_H0 H1_H1"},
    {"HFMA2", load_halves, "MMA"},
    {"I2F", rounded<integer_to_float>, "U8 S8 U16 S16 U32 U64 S64 F64 RP RM RZ B1 B2 B3 H1",
     Pipe::transcendental},
    {"I2FP", rounded<integer_to_float>, "F32 U32 S32 RZ", Pipe::alu},
    {"MUFU", transcendental, "RCP RCP64H RSQ", Pipe::transcendental},
});

}  // namespace

std::span<const Opcode> floating_point_opcodes() { return kFloatingPointOpcodes; }

}  // namespace tutti::gpu_model
