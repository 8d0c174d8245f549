// docs/arithmetic.md restated with doubles and tables of values. It shares no code with the library.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "tutti/detail/core/reduction.hpp"

namespace tutti::reference {

using Bits = std::uint64_t;  // an element of any type
using Elements = std::vector<Bits>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline Bits sign_bit(DataType type) { return Bits{1} << (8 * size_of(type) - 1); }
inline Bits all_bits(DataType type) { return sign_bit(type) | (sign_bit(type) - 1); }
inline Bits canonical_nan(DataType type) { return sign_bit(type) - 1; }

inline int mantissa_bits(DataType type) {
  constexpr std::array kFromFloat16 = {10, 23, 52, 7, 3, 2};
  return kFromFloat16.at(static_cast<int>(type) - static_cast<int>(DataType::float16));
}

// The bits of the largest finite value.
inline Bits largest(DataType type) {
  return type == DataType::float8e4m3 ? 0x7e : sign_bit(type) - (Bits{1} << mantissa_bits(type)) - 1;
}

inline double decode(DataType type, Bits bits) {
  if (bits >= sign_bit(type)) return -decode(type, bits - sign_bit(type));
  if (bits > largest(type))
    return bits == largest(type) + 1 && type != DataType::float8e4m3 ? kInfinity : kNan;
  const int places = mantissa_bits(type);
  const Bits one = Bits{1} << places;
  const auto bias = static_cast<int>(sign_bit(type) / one / 2 - 1);
  const auto exponent = static_cast<int>(bits / one);
  const auto mantissa = static_cast<double>(bits % one + (exponent > 0 ? one : 0));
  return std::ldexp(mantissa, std::max(exponent, 1) - bias - places);
}

// A 16- or 8-bit float's values from zero up, indexed by their bits, and then the value that would be next.
inline const std::vector<double>& ladder(DataType type) {
  static std::array<std::vector<double>, kDataTypes> ladders;
  auto& values = ladders.at(static_cast<int>(type));
  if (values.empty()) {
    for (Bits bits = 0; bits <= largest(type); ++bits) values.push_back(decode(type, bits));
    values.push_back(2 * values.back() - values[values.size() - 2]);
  }
  return values;
}

inline Bits encode(DataType type, double value) {
  if (std::isnan(value)) return canonical_nan(type);
  if (type == DataType::float64) return std::bit_cast<std::uint64_t>(value);
  if (type == DataType::float32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (std::signbit(value)) return sign_bit(type) | encode(type, -value);
  if (std::isinf(value) && type != DataType::float8e4m3) return largest(type) + 1;
  const auto& values = ladder(type);
  Bits bits = std::upper_bound(values.begin(), values.end(), value) - values.begin() - 1;
  if (bits <= largest(type)) {
    const double middle = (values[bits] + values[bits + 1]) / 2;
    if (value > middle || (value == middle && bits % 2 == 1)) ++bits;
  }
  return size_of(type) == 1 ? std::min(bits, largest(type)) : bits;
}

// Rounds to the accumulator. A double is over twice as precise as a float, so rounding twice does no harm.
inline double accumulated(DataType type, double value) {
  return type == DataType::float64 ? value : static_cast<float>(value);
}

inline double sum_of(DataType type, const Elements& sources, double weight) {
  double sum = -0.0;
  for (const Bits bits : sources)
    sum = accumulated(type, sum + accumulated(type, decode(type, bits) * weight));
  return sum;
}

inline double mean_of(DataType type, const Elements& sources, double divisor) {
  const double weight = std::isfinite(sum_of(type, sources, 1)) ? 1 : 1.0 / 65536;
  const double sum = sum_of(type, sources, weight);
  if (!std::isfinite(sum)) return sum;
  const double limit = decode(type, largest(type));
  return std::clamp(accumulated(type, sum / divisor) / weight, -limit, limit);
}

inline Bits reduce_floats(DataType type, ReduceOp reduce_op, const Elements& sources, double divisor) {
  if (reduce_op == ReduceOp::sum) return encode(type, sum_of(type, sources, 1));
  if (reduce_op == ReduceOp::mean) return encode(type, mean_of(type, sources, divisor));
  const auto order = [](double value) { return std::pair(value, !std::signbit(value)); };
  double result = reduce_op == ReduceOp::prod ? 1 : decode(type, sources[0]);
  for (const Bits bits : sources) {
    const double value = decode(type, bits);
    if (std::isnan(value)) return canonical_nan(type);
    if (reduce_op == ReduceOp::prod) result = accumulated(type, result * value);
    if (reduce_op == ReduceOp::max && order(value) > order(result)) result = value;
    if (reduce_op == ReduceOp::min && order(value) < order(result)) result = value;
  }
  return encode(type, result);
}

// A bit of the result depends on how many sources have it.
inline Bits reduce_bits(DataType type, ReduceOp reduce_op, const Elements& sources) {
  Bits result = 0;
  for (Bits bit = sign_bit(type); bit != 0; bit >>= 1) {
    std::size_t have = 0;
    for (const Bits bits : sources) have += (bits & bit) != 0 ? 1 : 0;
    if (reduce_op == ReduceOp::bit_and ? have == sources.size()
                                       : (reduce_op == ReduceOp::bit_or ? have : have % 2) > 0)
      result += bit;
  }
  return result;
}

inline Bits reduce_integers(DataType type, ReduceOp reduce_op, const Elements& sources, double divisor) {
  if (reduce_op > ReduceOp::mean) return reduce_bits(type, reduce_op, sources);
  const bool is_signed = type == DataType::int8 || type == DataType::int32 || type == DataType::int64;
  const Bits sign = is_signed ? sign_bit(type) : 0;
  const auto less = [&](Bits a, Bits b) { return (a ^ sign) < (b ^ sign); };
  if (reduce_op == ReduceOp::max) return *std::max_element(sources.begin(), sources.end(), less);
  if (reduce_op == ReduceOp::min) return *std::min_element(sources.begin(), sources.end(), less);
  Bits result = reduce_op == ReduceOp::prod ? 1 : 0;
  for (const Bits bits : sources)
    result = (reduce_op == ReduceOp::prod ? result * bits : result + bits) & all_bits(type);
  if (reduce_op != ReduceOp::mean) return result;
  const auto by = static_cast<Bits>(divisor);
  return (result & sign) == 0 ? result / by : -((-result & all_bits(type)) / by) & all_bits(type);
}

// Reduces element i of each source into element i of the result.
inline Elements reduced(DataType type, ReduceOp reduce_op, const std::vector<Elements>& sources,
                        double divisor) {
  Elements result(sources[0].size());
  Elements column(sources.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    for (std::size_t source = 0; source < sources.size(); ++source) column[source] = sources[source][i];
    result[i] = (is_float(type) ? reduce_floats : reduce_integers)(type, reduce_op, column, divisor);
  }
  return result;
}

}  // namespace tutti::reference
