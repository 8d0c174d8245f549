// Inputs for reductions, as elements and as bytes.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <span>

#include "tests/arithmetic/reference.hpp"

namespace tutti::reference {

using enum DataType;
using Bytes = std::vector<std::byte>;

inline constexpr std::array kTypes = {int8,    uint8,   int32,   uint32,   int64,      uint64,
                                      float16, float32, float64, bfloat16, float8e4m3, float8e5m2};
inline constexpr std::array kFloats = {float16, float32, float64, bfloat16, float8e4m3, float8e5m2};
inline constexpr std::array kSmallFloats = {float16, bfloat16, float8e4m3, float8e5m2};
inline constexpr std::array kReduceOps = {ReduceOp::sum, ReduceOp::prod, ReduceOp::max, ReduceOp::min,
                                          ReduceOp::mean};

inline std::vector<ReduceOp> reduce_ops_of(DataType type) {
  std::vector reduce_ops(kReduceOps.begin(), kReduceOps.end());
  if (!is_float(type))
    reduce_ops.insert(reduce_ops.end(), {ReduceOp::bit_and, ReduceOp::bit_or, ReduceOp::bit_xor});
  return reduce_ops;
}

inline Bytes pack(DataType type, const Elements& elements) {
  Bytes bytes(elements.size() * size_of(type));
  for (std::size_t i = 0; i < elements.size(); ++i)
    std::memcpy(&bytes[i * size_of(type)], &elements[i], size_of(type));
  return bytes;
}

inline testing::AssertionResult holds(DataType type, const std::byte* actual,
                                      std::span<const Bits> expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    Bits bits = 0;
    std::memcpy(&bits, actual + i * size_of(type), size_of(type));
    if (bits != expected[i])
      return testing::AssertionFailure() << (testing::Message() << "element " << i << std::hex << " is "
                                                                << bits << ", not " << expected[i]);
  }
  return testing::AssertionSuccess();
}

// Sources that between them hold every `count`-tuple of `values`.
inline std::vector<Elements> tuples(const Elements& values, int count) {
  std::vector<Elements> sources(count);
  for (std::size_t tuple = 0; tuple < static_cast<std::size_t>(std::pow(values.size(), count)); ++tuple) {
    std::size_t digits = tuple;
    for (Elements& source : sources) {
      source.push_back(values[digits % values.size()]);
      digits /= values.size();
    }
  }
  return sources;
}

inline Elements every_pattern(DataType type) {
  Elements patterns;
  for (Bits bits = 0; bits <= all_bits(type); ++bits) patterns.push_back(bits);
  return patterns;
}

// For floats: zeros, subnormals, one, the largest values, infinities, and signalling and quiet NaNs.
inline Elements extremes(DataType type) {
  Elements values = {0, 1, 3, sign_bit(type) - 1};
  if (is_float(type)) {
    const Bits normal = Bits{1} << mantissa_bits(type);
    const Bits top = largest(type);
    values.insert(values.end(), {normal - 1, normal, encode(type, 1), top - normal, top, top + 1});
    if (type != float8e4m3) values.push_back(top + 2);
  }
  for (const Bits bits : Elements(values)) values.push_back(bits | sign_bit(type));
  return values;
}

// Any bits, or if `tame`, floats close enough together that their order of summation shows.
inline std::vector<Elements> random_sources(DataType type, std::size_t sources, std::size_t count,
                                            bool tame) {
  std::mt19937_64 random(sources * count);
  std::normal_distribution<double> normal;
  std::vector<Elements> all(sources, Elements(count));
  for (Elements& source : all) {
    for (Bits& bits : source)
      bits = tame && is_float(type) ? encode(type, normal(random)) : random() & all_bits(type);
  }
  return all;
}

}  // namespace tutti::reference
