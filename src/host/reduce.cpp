// The loops of the host's kernels. Highway compiles this file once for each target.
#include "src/host/reduce.hpp"

#include <algorithm>
#include <array>

#include "src/host/reduce_scalar.hpp"
#include "tutti/detail/os/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/host/reduce.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#undef TUTTI_SIMD
#define TUTTI_SIMD (HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR)
#if TUTTI_SIMD
#include "src/host/divide_lanes.hpp"
#include "src/host/reduce_lanes.hpp"
#endif

HWY_BEFORE_NAMESPACE();
namespace tutti::host::HWY_NAMESPACE {
namespace {

#if TUTTI_SIMD

// Holds `packs` consecutive packs in registers, widened.
template <DataType type, std::size_t most, std::size_t packs>
class Block {
  using P = Pack<type, most>;
  using Stored = typename P::Stored;
  using D = typename P::D;
  static constexpr std::size_t kPackBytes = hn::MaxLanes(Stored()) * size_of(type);
  static constexpr std::size_t kVectors = packs * P::kParts;

 public:
  static constexpr std::size_t kBytes = packs * kPackBytes;

  HWY_INLINE explicit Block(const std::byte* source) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kVectors; ++i) vectors_[i] = read(source, i);
  }

  template <ReduceOp reduce_op>
  HWY_INLINE void add(const std::byte* source) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kVectors; ++i) vectors_[i] = combine<reduce_op>(vectors_[i], read(source, i));
  }

  HWY_INLINE void multiply(WideOf<type> multiplier) {
#pragma GCC unroll 8
    for (auto& vector : vectors_) vector = times(vector, Set(D(), static_cast<hn::TFromD<D>>(multiplier)));
  }

  HWY_INLINE void divide(const Divider<ElementOf<type>>& divider) {
#pragma GCC unroll 8
    for (auto& vector : vectors_) vector = divider(vector);
  }

  // Divides the sums of a floating-point mean of the sources' bytes at `at`, as Accumulator does.
  HWY_INLINE void divide(WideOf<type> divisor, Sources sources, std::size_t at) {
    auto finite = IsFinite(vectors_[0]);
#pragma GCC unroll 8
    for (std::size_t i = 1; i < kVectors; ++i) finite = And(finite, IsFinite(vectors_[i]));
    const auto largest = Set(D(), Format<type>::kLargest);
    if (HWY_LIKELY(AllTrue(D(), finite))) {
#pragma GCC unroll 8
      for (auto& vector : vectors_) {
        if (divisor != 1) vector = Div(vector, Set(D(), divisor));
        vector = Min(Max(vector, Neg(largest)), largest);
      }
      return;
    }
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kVectors; ++i)
      vectors_[i] = mean_of_any(vectors_[i], divisor, sources, at, i);
  }

  HWY_INLINE void round() {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < packs; ++i) rounded_[i] = P::narrow(&vectors_[i * P::kParts]);
  }

  HWY_INLINE void write(std::byte* destination) const {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < packs; ++i)
      StoreU(rounded_[i], Stored(), reinterpret_cast<ElementOf<type>*>(destination + i * kPackBytes));
  }

 private:
  static HWY_INLINE hn::Vec<D> read(const std::byte* source, std::size_t i) {
    const auto* elements = reinterpret_cast<const ElementOf<type>*>(source + i / P::kParts * kPackBytes);
    return P::widen(LoadU(Stored(), elements), i % P::kParts);
  }

  // A sum that is not finite may have overflowed, so it is made again from sources that have been shrunk.
  static HWY_NOINLINE hn::Vec<D> mean_of_any(hn::Vec<D> sum, WideOf<type> divisor, Sources sources,
                                             std::size_t at, std::size_t i) {
    const auto shrink = Set(D(), 0x1p-16);
    auto shrunk = Mul(read(sources[0] + at, i), shrink);
    for (const std::byte* source : sources.subspan(1))
      shrunk = Add(shrunk, Mul(read(source + at, i), shrink));
    const auto fits = IsFinite(sum);
    sum = IfThenElse(fits, sum, shrunk);
    const auto mean = Div(sum, Set(D(), divisor));
    const auto largest = Set(D(), Format<type>::kLargest);
    return IfThenElse(IsFinite(sum),
                      Min(Max(IfThenElse(fits, mean, Mul(mean, Set(D(), 0x1p16))), Neg(largest)), largest),
                      sum);
  }

  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array's constructor is not compiled for the target
  hn::Vec<D> vectors_[kVectors];
  hn::Vec<Stored> rounded_[packs];
  // NOLINTEND(modernize-avoid-c-arrays)
};

// Whole vectors take most of a buffer, and short ones all but the last few elements.
template <DataType type>
using LongBlock = Block<type, HWY_MAX_BYTES, 4 / Pack<type, HWY_MAX_BYTES>::kParts>;
template <DataType type>
using ShortBlock = Block<type, std::max<std::size_t>(8 / size_of(type), 2), 1>;

// This and scale_blocks() process all whole blocks from the offset `at` on, and return the offset reached.
template <DataType type, ReduceOp reduce_op, typename B>
HWY_INLINE std::size_t reduce_blocks(Sources sources, Destinations destinations, std::size_t at,
                                     std::size_t bytes, double divisor) {
  if (bytes - at < B::kBytes) return at;
  // These local copies stay in registers. The compiler would read the arrays again after each store.
  const std::byte* const first = sources[0];
  const std::byte* const second = sources[1];
  std::byte* const front = destinations.front();
  std::byte* const back = destinations.back();
  constexpr bool kDividesIntegers = reduce_op == ReduceOp::mean && !is_float(type);
  [[maybe_unused]] const Divider<ElementOf<type>> divider(
      kDividesIntegers ? static_cast<std::uint32_t>(divisor) : 2);
  for (; bytes - at >= B::kBytes; at += B::kBytes) {
    B block(first + at);
    block.template add<reduce_op>(second + at);
    for (std::size_t i = 2; i < sources.size(); ++i) block.template add<reduce_op>(sources[i] + at);
    if constexpr (kDividesIntegers) {
      block.divide(divider);
    } else if constexpr (reduce_op == ReduceOp::mean) {
      block.divide(static_cast<WideOf<type>>(divisor), sources, at);
    }
    block.round();
    block.write(front + at);
    if (destinations.size() == 1) continue;
    block.write(back + at);
    for (std::size_t i = 1; i + 1 < destinations.size(); ++i) block.write(destinations[i] + at);
  }
  return at;
}

template <DataType type, typename B>
HWY_INLINE std::size_t scale_blocks(WideOf<type> multiplier, const std::byte* source, std::byte* destination,
                                    std::size_t at, std::size_t bytes) {
  for (; bytes - at >= B::kBytes; at += B::kBytes) {
    B block(source + at);
    block.multiply(multiplier);
    block.round();
    block.write(destination + at);
  }
  return at;
}

template <DataType type, ReduceOp reduce_op>
HWY_NOINLINE void reduce_short(Sources sources, Destinations destinations, std::size_t at, std::size_t bytes,
                               double divisor) {
  at = reduce_blocks<type, reduce_op, ShortBlock<type>>(sources, destinations, at, bytes, divisor);
  if (at < bytes) reduce_elements<type, reduce_op>(sources, destinations, at, bytes, divisor);
}

// This is a separate function, so that a small reduction does not pay for saving its registers.
template <DataType type, ReduceOp reduce_op>
HWY_NOINLINE void reduce_long(Sources sources, Destinations destinations, std::size_t bytes, double divisor) {
  const std::size_t at =
      reduce_blocks<type, reduce_op, LongBlock<type>>(sources, destinations, 0, bytes, divisor);
  if (at < bytes) reduce_short<type, reduce_op>(sources, destinations, at, bytes, divisor);
}

#endif  // TUTTI_SIMD

// Sums and products that wrap have the same bits whether signed or not.
constexpr DataType without_sign(DataType type) {
  return is_float(type) ? type : static_cast<DataType>(static_cast<int>(type) | 1);
}

template <DataType type, ReduceOp reduce_op>
void reduce_bytes(Sources sources, Destinations destinations, std::size_t bytes, double divisor) {
  if constexpr (reduce_op == ReduceOp::mean && !is_float(type)) {
    if (divisor == 1) return reduce_bytes<without_sign(type), ReduceOp::sum>(sources, destinations, bytes, 1);
  }
#if TUTTI_SIMD
  if (bytes >= LongBlock<type>::kBytes)
    return reduce_long<type, reduce_op>(sources, destinations, bytes, divisor);
  if (bytes >= ShortBlock<type>::kBytes)
    return reduce_short<type, reduce_op>(sources, destinations, 0, bytes, divisor);
#endif
  reduce_elements<type, reduce_op>(sources, destinations, 0, bytes, divisor);
}

template <DataType type>
void scale_bytes(Factor factor, const std::byte* source, std::byte* destination, std::size_t bytes) {
  const WideOf<type> multiplier = multiplier_of<type>(factor);
  std::size_t at = 0;
#if TUTTI_SIMD
  at = scale_blocks<type, LongBlock<type>>(multiplier, source, destination, at, bytes);
  at = scale_blocks<type, ShortBlock<type>>(multiplier, source, destination, at, bytes);
#endif
  if (at < bytes) scale_elements<type>(multiplier, source, destination, at, bytes);
}

template <DataType type, DataType wrapping = without_sign(type)>
constexpr Kernels kKernelsOf = {
    {ignoring_modes<type, reduce_bytes<wrapping, ReduceOp::sum>>,
     ignoring_modes<type, reduce_bytes<wrapping, ReduceOp::prod>>,
     ignoring_modes<type, reduce_bytes<type, ReduceOp::max>>,
     ignoring_modes<type, reduce_bytes<type, ReduceOp::min>>,
     ignoring_modes<type, reduce_bytes<type, ReduceOp::mean>>,
     reduce_bytes<DataType::uint8, ReduceOp::bit_and>, reduce_bytes<DataType::uint8, ReduceOp::bit_or>,
     reduce_bytes<DataType::uint8, ReduceOp::bit_xor>},
    ignoring_modes<type, scale_bytes<wrapping>>};

template <int... types>
constexpr std::array<Kernels, kDataTypes> table_of(std::integer_sequence<int, types...>) {
  return {kKernelsOf<static_cast<DataType>(types)>...};
}
constexpr auto kKernels = table_of(std::make_integer_sequence<int, kDataTypes>());

const Kernels* target_kernels() { return kKernels.data(); }

}  // namespace
}  // namespace tutti::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::host {
namespace {

const Kernels* best_kernels(std::int64_t targets) { return TUTTI_BEST_VERSION(target_kernels, targets)(); }

const Kernels*& chosen_kernels() {
  static const Kernels* chosen = best_kernels(supported_targets());
  return chosen;
}

template <DataType type>
Factor read_factor(const void* scalar) {
  const WideOf<type> value = Format<type>::widen(element_at<type>(scalar));
  if constexpr (is_float(type)) {
    return {same_bits<std::uint64_t>(static_cast<double>(value))};
  } else {
    return {static_cast<std::uint64_t>(value)};
  }
}

}  // namespace

ReduceKernel find_reduce_kernel(DataType type, ReduceOp reduce_op) {
  return chosen_kernels()[static_cast<int>(type)].reduce_kernels[static_cast<int>(reduce_op)];
}

void scale(DataType type, Factor factor, const std::byte* source, std::byte* destination, std::size_t bytes) {
  chosen_kernels()[static_cast<int>(type)].scale(factor, source, destination, bytes);
}

Factor factor_of(DataType type, const void* scalar) {
  return with_type(type, [&](auto known) {
    constexpr DataType kType = decltype(known)::value;
    return ignoring_modes<kType, read_factor<kType>>(scalar);
  });
}

void choose_kernels(std::int64_t targets) { chosen_kernels() = best_kernels(targets); }

}  // namespace tutti::host
#endif
