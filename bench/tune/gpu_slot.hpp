// Finds the slot size with which the library prices calls on GPU memory.
#pragma once

#include <cstdint>

#include "bench/measure.hpp"

namespace tutti::bench {

// The LinkCost::slot_bytes of a GPU communicator of the meter's ranks. It depends on the GPUs, the ranks and
// the settings, so the library is asked. All processes call together, with TUTTI_PROFILE unset.
std::uint64_t gpu_slot_bytes(Meter& meter);

}  // namespace tutti::bench
