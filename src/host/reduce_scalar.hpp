// What every target's kernels share: loops that take an element at a time, for the baseline and for whatever
// SIMD leaves over, and a guard against the caller's floating-point modes.
#pragma once

#include <array>
#include <cfenv>
#include <cstring>
#include <span>

#include "src/host/reduce.hpp"
#include "tutti/detail/core/arithmetic.hpp"

namespace tutti::host {

using Sources = std::span<const std::byte* const>;
using Destinations = std::span<std::byte* const>;

// The kernels for one data type on one SIMD target.
struct Kernels {
  std::array<ReduceKernel, static_cast<int>(ReduceOp::bit_xor) + 1> reduce_kernels;
  void (*scale)(Factor, const std::byte*, std::byte*, std::size_t);
};

template <DataType type>
ElementOf<type> element_at(const void* address) {
  ElementOf<type> element;
  std::memcpy(&element, address, sizeof element);
  return element;
}

// `begin` and `end` are byte offsets.
template <DataType type, ReduceOp reduce_op>
[[gnu::noinline]] void reduce_elements(Sources sources, Destinations destinations, std::size_t begin,
                                       std::size_t end, double divisor) {
  for (std::size_t at = begin; at < end; at += size_of(type)) {
    Accumulator<type, reduce_op> accumulator;
    accumulator.start(element_at<type>(sources.front() + at));
    for (const std::byte* source : sources.subspan(1)) accumulator.add(element_at<type>(source + at));
    const ElementOf<type> result = accumulator.result(static_cast<WideOf<type>>(divisor));
    for (std::byte* destination : destinations) std::memcpy(destination + at, &result, sizeof result);
  }
}

template <DataType type>
[[gnu::noinline]] void scale_elements(WideOf<type> multiplier, const std::byte* source,
                                      std::byte* destination, std::size_t begin, std::size_t end) {
  for (std::size_t at = begin; at < end; at += size_of(type)) {
    const ElementOf<type> result = scaled<type>(element_at<type>(source + at), multiplier);
    std::memcpy(destination + at, &result, sizeof result);
  }
}

// True if this thread flushes subnormals (as after loading any -ffast-math library), traps, or rounds another
// way. <cfenv> cannot report the first, and is too slow to ask on every call.
inline bool float_modes_changed() {
#if defined(__x86_64__)
  return (__builtin_ia32_stmxcsr() & 0xffc0) != 0x1f80;
#elif defined(__aarch64__)
  std::uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control != 0;
#else
  return true;
#endif
}

template <typename Result, typename... Args>
[[gnu::cold, gnu::noinline]] Result with_default_modes(Result (*function)(Args...), Args... args) {
  struct Modes {
    Modes() {
      std::fegetenv(&callers);
      std::fesetenv(FE_DFL_ENV);
    }
    ~Modes() { std::fesetenv(&callers); }
    std::fenv_t callers{};
  } const modes;
  Result (*volatile opaque)(Args...) = function;  // keeps the arithmetic between the two changes of mode
  return opaque(args...);
}

// Calls `function` so that it gives the same bits whatever the calling thread's floating-point modes are.
template <DataType type, auto function, typename... Args>
auto ignoring_modes(Args... args) -> decltype(function(args...)) {
  if (is_float(type) && float_modes_changed()) return with_default_modes(function, args...);
  return function(args...);
}

}  // namespace tutti::host
