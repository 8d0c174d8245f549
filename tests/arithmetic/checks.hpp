// Comparisons of the kernels' results with the reference on every target.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <functional>
#include <set>

#include "src/host/reduce.hpp"
#include "tests/arithmetic/inputs.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::reference {

inline constexpr std::size_t kEveryLoop =
    256 + 8 + 3;  // elements enough for long blocks, a short one and a tail

// Runs `check` once for each distinct set of kernels, and returns how many there are.
inline std::size_t on_every_target(DataType type, const std::function<void()>& check) {
  static const std::int64_t supported = hwy::SupportedTargets();
  std::set<host::ReduceKernel> seen;
  for (std::int64_t left = supported; left != 0; left &= left - 1) {
    host::choose_kernels(left);
    if (!seen.insert(host::find_reduce_kernel(float32, ReduceOp::sum)).second) continue;
    SCOPED_TRACE(testing::Message() << name_of(type) << " on " << hwy::TargetName(left & -left)
                                    << " or below");
    check();
  }
  host::choose_kernels(supported);
  return seen.size();
}

inline void expect_reduction(DataType type, ReduceOp reduce_op, const std::vector<Elements>& sources,
                             double divisor, const Elements& expected) {
  std::vector<Bytes> packed;
  std::vector<const std::byte*> from;
  from.reserve(sources.size());
  for (const Elements& source : sources) from.push_back(packed.emplace_back(pack(type, source)).data());
  on_every_target(type, [&] {
    Bytes result(packed[0].size(), std::byte{0xa5});
    host::find_reduce_kernel(type, reduce_op)(from, std::array{result.data()}, result.size(), divisor);
    EXPECT_TRUE(holds(type, result.data(), expected))
        << "operator " << static_cast<int>(reduce_op) << " of " << sources.size() << ", divisor " << divisor;
  });
}

inline void expect_every_op_to_match(DataType type, const std::vector<Elements>& sources) {
  for (const ReduceOp reduce_op : reduce_ops_of(type))
    expect_reduction(type, reduce_op, sources, 1, reduced(type, reduce_op, sources, 1));
  for (const double divisor : {static_cast<double>(sources.size()), is_float(type) ? 0.625 : 1024})
    expect_reduction(type, ReduceOp::mean, sources, divisor, reduced(type, ReduceOp::mean, sources, divisor));
}

// States one result, which every lane of every loop must give.
inline void expect_result(DataType type, ReduceOp reduce_op, const std::vector<double>& values,
                          double result) {
  const auto repeated = [&](double value) {
    return Elements(kEveryLoop, is_float(type) ? encode(type, value) : std::llround(value) & all_bits(type));
  };
  std::vector<Elements> sources(values.size());
  std::transform(values.begin(), values.end(), sources.begin(), repeated);
  expect_reduction(type, reduce_op, sources, static_cast<double>(values.size()), repeated(result));
}

}  // namespace tutti::reference
