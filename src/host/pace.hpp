#pragma once

#include <cstdint>

namespace tutti::host {

// What waiting by polling would cost.
enum class Pace : std::uint8_t {
  roomy,    // nothing: each rank has a core
  crowded,  // the awaited rank may need this very core
  rationed  // the CPU quota is short, and all ranks are frozen once it is spent
};

// For that many ranks on this machine, which may run on that many cores.
Pace pace_for(int ranks, int cores);

}  // namespace tutti::host
