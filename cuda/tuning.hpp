#pragma once

#include <cstdint>

namespace tutti::cuda {

// The kernel's parameters that TUTTI_GPU_TUNING overrides, so that they can be swept with no compiling. 0
// keeps the default. Plain data, on which all ranks must agree.
struct Tuning {
  std::uint32_t blocks = 0;      // thread blocks of one rank
  std::uint32_t threads = 0;     // in a block
  std::uint32_t teams = 0;       // in a block of a large call
  std::uint32_t slot_bytes = 0;  // the largest message of a collective
  std::uint32_t ll_bytes = 0;    // the largest message that takes the LL protocol
  std::uint32_t tile_bytes = 0;  // the least data for which a call takes one more stripe
  std::uint32_t legacy_ipc = 0;  // 1: processes share GPU memory by legacy IPC handle, and never by cuMem
};

}  // namespace tutti::cuda
