// The host's kernels on every target that this processor runs. The baseline is
// tutti/detail/core/arithmetic.hpp itself.
#include <sys/mman.h>
#include <unistd.h>

#include <cfenv>

#include "tests/arithmetic/checks.hpp"
#include "tutti/detail/os/simd.hpp"

namespace tutti::reference {
namespace {

// Scaling ones by a value narrows that value, both in a vector and in the tail.
void expect_narrowing(DataType type, const std::vector<float>& values) {
  const Bytes ones = pack(type, Elements(9, encode(type, 1)));
  Bytes result(ones.size());
  on_every_target(type, [&] {
    for (const double value : values) {
      host::scale(type, {std::bit_cast<Bits>(value)}, ones.data(), result.data(), ones.size());
      std::array<Bits, 9> expected{};
      expected.fill(encode(type, value));
      ASSERT_TRUE(holds(type, result.data(), expected)) << value;
    }
  });
}

// A page between two that fault when touched.
class FencedPage {
 public:
  FencedPage() { EXPECT_EQ(mprotect(page().data(), size_, PROT_READ | PROT_WRITE), 0); }
  FencedPage(const FencedPage&) = delete;
  FencedPage& operator=(const FencedPage&) = delete;
  ~FencedPage() { munmap(mapping_, 3 * size_); }
  std::span<std::byte> page() { return {static_cast<std::byte*>(mapping_) + size_, size_}; }

 private:
  std::size_t size_ = sysconf(_SC_PAGESIZE);
  void* mapping_ = mmap(nullptr, 3 * size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

TEST(Reference, KnowsTheFormats) {
  EXPECT_EQ(decode(float16, largest(float16)), 65504);
  EXPECT_EQ(decode(bfloat16, 0xc049), -3.140625);
  EXPECT_EQ(decode(float8e4m3, largest(float8e4m3)), 448);
  EXPECT_EQ(decode(float8e4m3, 1), 0x1p-9);
  EXPECT_EQ(decode(float8e5m2, largest(float8e5m2)), 57344);
  EXPECT_EQ(decode(float32, largest(float32)), std::numeric_limits<float>::max());
  EXPECT_EQ(decode(float64, 1), std::numeric_limits<double>::denorm_min());
}

#ifdef __x86_64__
TEST(Dispatch, HasKernelsForEachInstructionSetOfThisProcessor) {
  const int vector_targets = std::popcount<std::uint64_t>(hwy::SupportedTargets() & (HWY_AVX2 | HWY_AVX3));
  EXPECT_EQ(on_every_target(float32, [] {}), 1 + vector_targets);
}

TEST(Dispatch, FindsTheInstructionSetsThatHighwayFinds) {
  EXPECT_EQ(supported_targets(), hwy::SupportedTargets() & (HWY_AVX2 | HWY_AVX3));
}
#endif

TEST(Reductions, MatchTheReferenceOnEveryPairOfBytes) {
  for (const DataType type : {int8, uint8, float8e4m3, float8e5m2})
    expect_every_op_to_match(type, tuples(every_pattern(type), 2));
}

TEST(Reductions, MatchTheReferenceOnEvery16BitFloat) {
  for (const DataType type : {float16, bfloat16}) {
    const Elements patterns = every_pattern(type);
    expect_every_op_to_match(type, {patterns, Elements(patterns.size(), encode(type, -0.0))});
    expect_every_op_to_match(type, {random_sources(type, 1, patterns.size(), false)[0], patterns});
  }
}

TEST(Reductions, MatchTheReferenceOnEveryPairAndTripleOfExtremeValues) {
  for (const DataType type : kTypes) {
    for (const int count : {2, 3}) expect_every_op_to_match(type, tuples(extremes(type), count));
  }
}

TEST(Reductions, MatchTheReferenceOnUpTo1024RandomSources) {
  for (const DataType type : kTypes) {
    for (const int count : {2, 3, 7}) {
      for (const bool tame : {false, true})
        expect_every_op_to_match(type, random_sources(type, count, 2 * kEveryLoop, tame));
    }
    expect_every_op_to_match(type, random_sources(type, 1024, 75, true));
  }
}

TEST(Reductions, GoLeftToRightAndRoundOnce) {
  expect_result(float32, ReduceOp::sum, {0x1p24, 1, 1}, 0x1p24);
  expect_result(float32, ReduceOp::sum, {1, 1, 0x1p24}, 0x1p24 + 2);
  expect_result(float16, ReduceOp::sum, {2048, 1, 1}, 2050);
  expect_result(bfloat16, ReduceOp::sum, {256, 1, 1}, 258);
  expect_result(float8e4m3, ReduceOp::sum, {448, 448, -448}, 448);
}

TEST(Reductions, OverflowToInfinityExceptInFloat8) {
  expect_result(float16, ReduceOp::sum, {65504, 15}, 65504);
  expect_result(float16, ReduceOp::sum, {65504, 16}, kInfinity);
  expect_result(bfloat16, ReduceOp::prod, {0x1p100, -0x1p100}, -kInfinity);
  expect_result(float8e4m3, ReduceOp::prod, {448, -448}, -448);
  expect_result(float8e5m2, ReduceOp::sum, {57344, 57344}, 57344);
  expect_result(float8e5m2, ReduceOp::sum, {1, -kInfinity}, -kInfinity);
}

TEST(Reductions, KeepNanAndPutMinusZeroBelowZero) {
  for (const DataType type : kFloats) {
    for (const ReduceOp reduce_op : kReduceOps) expect_result(type, reduce_op, {1, kNan, 2}, kNan);
    expect_result(type, ReduceOp::max, {-0.0, 0.0, -0.0}, 0.0);
    expect_result(type, ReduceOp::min, {0.0, -0.0, 0.0}, -0.0);
  }
}

TEST(Mean, OfIntegersWrapsAndThenTruncatesTowardZero) {
  expect_result(int8, ReduceOp::mean, {100, 100}, -28);
  expect_result(uint8, ReduceOp::mean, {200, 200}, 72);
  expect_result(int32, ReduceOp::mean, {-3, -4}, -3);
  expect_result(int8, ReduceOp::mean, std::vector<double>(257, 1), 0);
}

TEST(Mean, OfIntegersIsExactForEveryNumberOfRanks) {
  for (const DataType type : {int8, uint8, int32, uint32, int64, uint64}) {
    auto sources = random_sources(type, 2, kEveryLoop, true);
    // Every byte value in the top place gives the extremes of the type, with and without a sign.
    const int rest = 8 * (static_cast<int>(size_of(type)) - 1);
    for (Bits top = 0; top < 256; ++top) {
      sources[0][top] = top << rest | (top % 2 == 0 ? 0 : (Bits{1} << rest) - 1);
      sources[1][top] = 0;
    }
    const std::array buffers{pack(type, sources[0]), pack(type, sources[1])};
    for (int ranks = 2; ranks <= 1024; ++ranks) {
      const Elements expected = reduced(type, ReduceOp::mean, sources, ranks);
      on_every_target(type, [&] {
        Bytes result(buffers[0].size());
        host::find_reduce_kernel(type, ReduceOp::mean)(std::array{buffers[0].data(), buffers[1].data()},
                                                       std::array{result.data()}, result.size(), ranks);
        ASSERT_TRUE(holds(type, result.data(), expected)) << ranks << " ranks";
      });
    }
  }
}

TEST(Mean, OfTheLargestValuesIsFinite) {
  for (const DataType type : kFloats) {
    const double top = decode(type, largest(type));
    expect_result(type, ReduceOp::mean, {top, top}, top);
    expect_result(type, ReduceOp::mean, {-top, -top, top, 0}, -top / 4);
    if (type != float8e4m3) expect_result(type, ReduceOp::mean, {top, top, -kInfinity}, -kInfinity);
  }
}

TEST(Mean, OfTheLargestValuesIsFiniteWhenItRoundsAtEachHop) {
  for (const DataType type : kFloats) {
    for (const int ranks : {2, 3, 5, 7, 8, 13, 31, 1000, 1024}) {
      const Reduction reduction = reduction_for({.type = type, .op = Operator::avg}, {}, ranks, 0);
      Bytes input = pack(type, Elements(8, largest(type)));
      host::scale(type, reduction.factor, input.data(), input.data(), input.size());
      Bytes partial = input;
      const std::array<const std::byte*, 2> from = {partial.data(), input.data()};
      for (int hop = 1; hop < ranks; ++hop) {
        const double divisor = hop == ranks - 1 ? reduction.last_divisor : 1;
        host::find_reduce_kernel(type, reduction.reduce_op)(from, std::array{partial.data()}, input.size(),
                                                            divisor);
      }
      Bits mean = 0;
      std::memcpy(&mean, partial.data(), size_of(type));
      const double top = decode(type, largest(type));
      const double bound = (ranks + 1) * std::ldexp(1, -1 - mantissa_bits(type));
      EXPECT_LE(decode(type, mean), top) << name_of(type) << ", " << ranks << " ranks";
      EXPECT_LE(1 - decode(type, mean) / top, bound) << name_of(type) << ", " << ranks << " ranks";
    }
  }
}

TEST(Conversion, WidensEveryPatternExactly) {
  for (const DataType type : kSmallFloats) {
    for (const Bits bits : every_pattern(type)) {
      const auto value = std::bit_cast<double>(host::factor_of(type, &bits).bits);
      ASSERT_EQ(encode(float64, value), encode(float64, decode(type, bits))) << name_of(type) << " " << bits;
    }
  }
}

TEST(Conversion, NarrowsToNearestEvenAroundEveryMidpoint) {
  for (const DataType type : kSmallFloats) {
    std::vector<float> values = {HUGE_VALF, -HUGE_VALF, -NAN, 3.4e38F, -1e-45F};
    for (Bits bits = 0; bits <= largest(type); ++bits) {
      const auto middle = static_cast<float>((ladder(type)[bits] + ladder(type)[bits + 1]) / 2);
      values.insert(values.end(),
                    {middle, -middle, std::nextafter(middle, 0.0F), std::nextafter(middle, HUGE_VALF)});
    }
    expect_narrowing(type, values);
  }
}

TEST(Scale, IsAProductWithAStoredOrResidentFactor) {
  for (const DataType type : kTypes) {
    Elements elements = extremes(type);
    const auto more = random_sources(type, 2, kEveryLoop, false);
    elements.insert(elements.end(), more[0].begin(), more[0].end());
    const Bytes source = pack(type, elements);
    Elements scalars = extremes(type);
    scalars.insert(scalars.end(), more[1].begin(), more[1].begin() + 8);
    for (const Bits scalar : scalars) {
      const Elements expected =
          reduced(type, ReduceOp::prod, {elements, Elements(elements.size(), scalar)}, 1);
      const Bytes resident = pack(type, {scalar});
      on_every_target(type, [&] {
        Bytes result(source.size());
        host::scale(type, host::factor_of(type, &scalar), source.data(), result.data(), source.size());
        EXPECT_TRUE(holds(type, result.data(), expected)) << "stored " << scalar;
        result = source;
        host::scale(type, {.resident = resident.data()}, result.data(), result.data(), source.size());
        EXPECT_TRUE(holds(type, result.data(), expected)) << "resident " << scalar << ", in place";
      });
    }
  }
}

// One source starts at a fence and the other ends at one. The destination has guard bytes on both sides.
void expect_to_stay_in_bounds(
    DataType type, const std::vector<Elements>& sources, const Elements& expected,
    const std::function<void(std::span<std::byte* const>, std::byte*, std::size_t)>& run) {
  FencedPage first;
  FencedPage second;
  const std::array packed = {pack(type, sources[0]), pack(type, sources[1])};
  on_every_target(type, [&] {
    for (std::size_t count = 0; count <= std::min(expected.size(), 600 / size_of(type)); ++count) {
      const std::size_t bytes = count * size_of(type);
      const std::array from = {first.page().data(), second.page().last(bytes).data()};
      for (const int i : {0, 1}) std::copy_n(packed.at(i).begin(), bytes, from.at(i));
      const std::size_t offset = 64 + count * 5 % 17 * size_of(type);
      const Bytes guards(offset + bytes + 64, std::byte{0xa5});
      Bytes result = guards;
      run(from, &result[offset], bytes);
      ASSERT_TRUE(holds(type, &result[offset], std::span(expected).first(count))) << count << " elements";
      std::fill_n(&result[offset], bytes, guards[0]);
      ASSERT_TRUE(result == guards) << count << " elements";
    }
  });
}

TEST(Buffers, OfAnyLengthAndAlignmentAreTouchedOnlyWithinBounds) {
  for (const DataType type : kTypes) {
    const auto sources = random_sources(type, 2, kEveryLoop, true);
    for (const ReduceOp reduce_op : reduce_ops_of(type)) {
      expect_to_stay_in_bounds(type, sources, reduced(type, reduce_op, sources, 2),
                               [&](auto from, std::byte* to, std::size_t bytes) {
                                 host::find_reduce_kernel(type, reduce_op)(from, std::array{to}, bytes, 2);
                               });
    }
    const Bits scalar = sources[0][0];
    expect_to_stay_in_bounds(type, sources,
                             reduced(type, ReduceOp::prod, {sources[1], Elements(kEveryLoop, scalar)}, 1),
                             [&](auto from, std::byte* to, std::size_t bytes) {
                               host::scale(type, host::factor_of(type, &scalar), from[1], to, bytes);
                             });
  }
}

// The three sources are the first three buffers, and the destinations are `count` buffers from `first` on.
void expect_in_each_destination(DataType type, ReduceOp reduce_op, std::size_t first, std::size_t count) {
  auto sources = random_sources(type, 3, kEveryLoop, true);
  if (is_float(type)) sources[0][5] = sources[1][5] = largest(type);  // a mean reads these twice
  const Elements expected = reduced(type, reduce_op, sources, 3);
  on_every_target(type, [&] {
    std::vector<Bytes> buffers(3 + count, Bytes(kEveryLoop * size_of(type)));
    for (const int i : {0, 1, 2}) buffers[i] = pack(type, sources[i]);
    std::vector<std::byte*> all(buffers.size());
    std::transform(buffers.begin(), buffers.end(), all.begin(), [](Bytes& buffer) { return buffer.data(); });
    const auto destinations = std::span(all).subspan(first, count);
    host::find_reduce_kernel(type, reduce_op)(std::span(all).first(3), destinations, buffers[0].size(), 3);
    for (const std::byte* destination : destinations) ASSERT_TRUE(holds(type, destination, expected));
  });
}

TEST(Buffers, AllGetTheResultEvenWhenTheyAreSources) {
  for (const DataType type : kTypes) {
    for (const ReduceOp reduce_op : reduce_ops_of(type)) {
      for (const int first : {0, 1, 2, 3}) {
        for (const int count : {1, 2, 3, 4}) expect_in_each_destination(type, reduce_op, first, count);
      }
    }
    expect_in_each_destination(type, ReduceOp::sum, 3, 1024);
  }
}

// What -ffast-math does at start-up, and rounding upward besides.
void change_float_modes() {
  std::fenv_t modes;
  std::fesetround(FE_UPWARD);
  std::fegetenv(&modes);
#if defined(__x86_64__)
  modes.__mxcsr |= 0x8040;
#elif defined(__aarch64__)
  modes.__fpcr |= 1 << 24;
#endif
  std::fesetenv(&modes);
}

TEST(FloatModes, OfTheCallerChangeNoResultAndAreLeftAlone) {
  for (const DataType type : kFloats) {
    const auto sources = tuples(extremes(type), 2);
    const Elements sums = reduced(type, ReduceOp::sum, sources, 1);
    const Bits tiny = 3;
    const Elements products = reduced(type, ReduceOp::prod, {sources[0], Elements(sums.size(), tiny)}, 1);
    const Bytes source = pack(type, sources[0]);
    Bytes result(source.size());
    change_float_modes();
    expect_reduction(type, ReduceOp::sum, sources, 1, sums);
    host::scale(type, host::factor_of(type, &tiny), source.data(), result.data(), source.size());
    const volatile float one = 1;
    EXPECT_GT(one + 0x1p-30F, 1);
    std::fesetenv(FE_DFL_ENV);
    EXPECT_TRUE(holds(type, result.data(), products)) << name_of(type);
  }
}

}  // namespace
}  // namespace tutti::reference
