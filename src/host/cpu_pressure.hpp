#pragma once

#include <cstdint>

namespace tutti::host {

// What waiting by polling would cost.
enum class CpuPressure : std::uint8_t {
  dedicated,       // nothing: each rank has a core
  oversubscribed,  // the awaited rank may need this very core
  throttled        // the CPU quota is short, and all ranks are frozen once it is spent
};

// For that many ranks on this machine, which may run on that many cores.
CpuPressure cpu_pressure_for(int ranks, int cores);

}  // namespace tutti::host
