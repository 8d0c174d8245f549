#pragma once

#include <cstdint>

namespace tutti::host {

// How scarce CPU time is, which decides whether a waiting rank spins, yields or sleeps.
enum class CpuPressure : std::uint8_t {
  dedicated,       // each rank has a core, so spinning costs nothing
  oversubscribed,  // the awaited rank may need this very core
  throttled        // the CPU quota is short, and all ranks are frozen once it is spent
};

// The pressure when this machine has `ranks` ranks, which may run on `cores` cores.
CpuPressure cpu_pressure_for(int ranks, int cores);

}  // namespace tutti::host
