// The host's arithmetic, in the widest SIMD that the processor has. Pointers need only element alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tutti/detail/core/reduction.hpp"

namespace tutti::host {

// Reduces two or more sources from left to right, rounds once, and writes the result to each destination.
// Of the one or more destinations, any may be exactly a source. `divisor` serves ReduceOp::mean alone.
using ReduceKernel = void (*)(std::span<const std::byte* const> sources,
                              std::span<std::byte* const> destinations, std::size_t bytes, double divisor);
ReduceKernel find_reduce_kernel(DataType type, ReduceOp reduce_op);

// Multiplies by the factor and rounds to the type. `destination` may be `source`.
void scale(DataType type, Factor factor, const std::byte* source, std::byte* destination, std::size_t bytes);

// The factor whose value is the element at `scalar`.
Factor factor_of(DataType type, const void* scalar);

// For tests: uses the best of these SIMD targets, or with none the scalar loops. No other thread may be
// reducing.
void choose_kernels(std::int64_t targets);

}  // namespace tutti::host
