// Small kernels that each measure one property of a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti::bench {

// What a kernel leaves in pinned memory.
struct Reading {
  std::uint64_t cycles;
  std::uint64_t nanoseconds;
  std::uint64_t proof;  // depends on all the timed work, so that the host can check that it was done
};

// The argument of every kernel but `empty`.
struct Probe {
  std::uint64_t* memory = nullptr;
  std::uint64_t steps = 0;
  int untimed_passes = 0;            // passes that only fill the caches
  std::uint64_t* partner = nullptr;  // the other side's flag, for `ping` and `pong`
  Reading* reading = nullptr;
};

inline constexpr std::size_t kChaseStride = 1024;  // bytes; no two steps share a cache line
inline constexpr int kLoadsInFlight = 8;           // of 16 bytes, for each thread
inline constexpr std::uint64_t kFlagTimeoutNs = 10'000'000'000;

// Each kernel's `proof` must equal `steps`. `store` and `load` take one block of any size, and the others one
// thread.
struct ProbeKernels {
  const void* empty;
  const void* chase;            // each step is a load whose address depends on the one before; needs zeros
  const void* fence;            // each step is a system fence
  const void* store_and_fence;  // each step is a store and a system fence
  const void* ping;             // each step sets the partner's flag, and waits for its answer in `memory`
  const void* pong;             // answers `ping`
  const void* store;            // each step is kLoadsInFlight stores of every thread
  const void* load;             // each step is as many loads, of what `store` wrote
};
ProbeKernels probe_kernels();

}  // namespace tutti::bench
