// Inputs for the kernels, and comparisons of their results with the reference on every target.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstring>
#include <functional>
#include <random>
#include <set>

#include "src/host/reduce.hpp"
#include "tests/arithmetic/reference.hpp"
#include "tutti/names.hpp"

namespace tutti::reference {

using enum DataType;
using Bytes = std::vector<std::byte>;

inline constexpr std::array kTypes = {int8,    uint8,   int32,   uint32,   int64,      uint64,
                                      float16, float32, float64, bfloat16, float8e4m3, float8e5m2};
inline constexpr std::array kFloats = {float16, float32, float64, bfloat16, float8e4m3, float8e5m2};
inline constexpr std::array kSmallFloats = {float16, bfloat16, float8e4m3, float8e5m2};
inline constexpr std::array kFolds = {Fold::sum, Fold::prod, Fold::max, Fold::min, Fold::mean};
inline constexpr std::size_t kEveryLoop =
    256 + 8 + 3;  // elements enough for long blocks, a short one and a tail

// Runs `check` once for each distinct set of kernels, and returns how many there are.
inline std::size_t on_every_target(DataType type, const std::function<void()>& check) {
  static const std::int64_t supported = hwy::SupportedTargets();
  std::set<host::FoldKernel> seen;
  for (std::int64_t left = supported; left != 0; left &= left - 1) {
    hwy::SetSupportedTargetsForTest(left);
    host::choose_kernels_again();
    if (!seen.insert(host::fold_kernel(float32, Fold::sum)).second) continue;
    SCOPED_TRACE(testing::Message() << name_of(type) << " on " << hwy::TargetName(left & -left)
                                    << " or below");
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
  host::choose_kernels_again();
  return seen.size();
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

inline void expect_fold(DataType type, Fold fold, const std::vector<Elements>& sources, double divisor,
                        const Elements& expected) {
  std::vector<Bytes> packed;
  std::vector<const std::byte*> from;
  from.reserve(sources.size());
  for (const Elements& source : sources) from.push_back(packed.emplace_back(pack(type, source)).data());
  on_every_target(type, [&] {
    Bytes result(packed[0].size(), std::byte{0xa5});
    host::fold_kernel(type, fold)(from, std::array{result.data()}, result.size(), divisor);
    EXPECT_TRUE(holds(type, result.data(), expected))
        << name_of(static_cast<Operator>(fold)) << " of " << sources.size() << ", divisor " << divisor;
  });
}

inline void expect_every_fold_to_match(DataType type, const std::vector<Elements>& sources) {
  for (const Fold fold : kFolds) expect_fold(type, fold, sources, 1, folded(type, fold, sources, 1));
  for (const double divisor : {static_cast<double>(sources.size()), is_float(type) ? 0.625 : 1024})
    expect_fold(type, Fold::mean, sources, divisor, folded(type, Fold::mean, sources, divisor));
}

// States one result, which every lane of every loop must give.
inline void expect_result(DataType type, Fold fold, const std::vector<double>& values, double result) {
  const auto repeated = [&](double value) {
    return Elements(kEveryLoop, is_float(type) ? encode(type, value) : std::llround(value) & all_bits(type));
  };
  std::vector<Elements> sources(values.size());
  std::transform(values.begin(), values.end(), sources.begin(), repeated);
  expect_fold(type, fold, sources, static_cast<double>(values.size()), repeated(result));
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
