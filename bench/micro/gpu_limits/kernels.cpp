// nvcc compiles this file, or the host compiler for the stand-in.
#include "bench/micro/gpu_limits/kernels.hpp"

#include "cuda/kernel/device.hpp"

namespace tutti::bench {
namespace {

constexpr int kProbeThreads = 512;
constexpr std::uint64_t kStoredLow = 3;
constexpr std::uint64_t kStoredHigh = 5;

// Times the last of the passes, each of which returns its proof.
template <typename Pass>
TUTTI_DEVICE void time_passes(const Probe& probe, Pass pass) {
  for (int left = probe.untimed_passes; left >= 0; --left) {
    device::barrier();
    const std::uint64_t first_nanosecond = device::nanoseconds();
    const std::uint64_t first_cycle = device::cycles();
    const std::uint64_t proof = pass();
    // The vote makes the clock wait for every thread's work.
    const bool all_done = device::barrier_and(proof == probe.steps);
    const Reading reading{device::cycles() - first_cycle, device::nanoseconds() - first_nanosecond,
                          all_done ? proof : 0};
    if (device::thread_index() == 0) *device::global(probe.reading) = reading;
  }
}

// Waits for a flag to reach `value`. Returns false if the other side never answers.
TUTTI_DEVICE bool await_flag(const std::uint64_t* flag, std::uint64_t value, std::uint64_t deadline) {
  for (std::uint32_t polls = 1; device::load_relaxed(flag) != value; ++polls) {
    if (polls % 1024 == 0 && device::nanoseconds() > deadline) return false;
    device::pause();
  }
  return true;
}

// Neighbouring threads take neighbouring addresses.
TUTTI_DEVICE std::uint64_t* own_words(const Probe& probe, std::uint64_t step, int access) {
  return probe.memory +
         2 * ((step * kLoadsInFlight + access) * device::thread_count() + device::thread_index());
}

}  // namespace

TUTTI_KERNEL(probe_empty, 32, int, unused) { static_cast<void>(unused); }

// A load at system scope bypasses the L1 cache.
TUTTI_KERNEL(probe_chase, 32, Probe, probe) {
  time_passes(probe, [&] {
    constexpr std::uint64_t kWords = kChaseStride / sizeof(std::uint64_t);
    const std::uint64_t* next = probe.memory;
    for (std::uint64_t step = 0; step < probe.steps; ++step) next += kWords + device::load_relaxed(next);
    return static_cast<std::uint64_t>(next - probe.memory) / kWords;
  });
}

TUTTI_KERNEL(probe_fence, 32, Probe, probe) {
  time_passes(probe, [&] {
    std::uint64_t step = 0;
    for (; step < probe.steps; ++step) device::fence();
    return step;
  });
}

TUTTI_KERNEL(probe_store_and_fence, 32, Probe, probe) {
  time_passes(probe, [&] {
    for (std::uint64_t step = 1; step <= probe.steps; ++step) {
      device::store_relaxed(probe.memory, step);
      device::fence();
    }
    return device::load_relaxed(probe.memory);
  });
}

// The untimed pass also waits for the partner to start.
TUTTI_KERNEL(probe_ping, 32, Probe, probe) {
  const std::uint64_t deadline = device::nanoseconds() + kFlagTimeoutNs;
  std::uint64_t number = 0;
  time_passes(probe, [&] {
    std::uint64_t step = 0;
    for (; step < probe.steps; ++step) {
      device::store_relaxed(probe.partner, ++number);
      if (!await_flag(probe.memory, number, deadline)) break;
    }
    return step;
  });
}

TUTTI_KERNEL(probe_pong, 32, Probe, probe) {
  const std::uint64_t deadline = device::nanoseconds() + kFlagTimeoutNs;
  const std::uint64_t last = probe.steps * (probe.untimed_passes + 1);
  for (std::uint64_t number = 1; number <= last && await_flag(probe.memory, number, deadline); ++number)
    device::store_relaxed(probe.partner, number);
}

TUTTI_KERNEL(probe_store, kProbeThreads, Probe, probe) {
  time_passes(probe, [&] {
    std::uint64_t step = 0;
    for (; step < probe.steps; ++step) {
      for (int access = 0; access < kLoadsInFlight; ++access)
        device::store16(own_words(probe, step, access), {kStoredLow, kStoredHigh});
    }
    device::fence();  // waits until the stores have arrived
    return step;
  });
}

TUTTI_KERNEL(probe_load, kProbeThreads, Probe, probe) {
  time_passes(probe, [&] {
    std::uint64_t sum = 0;
    for (std::uint64_t step = 0; step < probe.steps; ++step) {
      device::Bytes16 values[kLoadsInFlight];  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
      for (int access = 0; access < kLoadsInFlight; ++access)
        values[access] = device::load16(own_words(probe, step, access));
      for (const device::Bytes16& value : values) sum += value.low + value.high;
    }
    constexpr std::uint64_t kOfStep = kLoadsInFlight * (kStoredLow + kStoredHigh);
    return sum % kOfStep == 0 ? sum / kOfStep : 0;
  });
}

ProbeKernels probe_kernels() {
  const auto address = [](auto* kernel) { return reinterpret_cast<const void*>(kernel); };
  return {address(probe_empty), address(probe_chase), address(probe_fence), address(probe_store_and_fence),
          address(probe_ping),  address(probe_pong),  address(probe_store), address(probe_load)};
}

}  // namespace tutti::bench
