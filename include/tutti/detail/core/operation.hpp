#pragma once

#include <cstddef>
#include <memory>

#include "tutti.h"
#include "tutti/detail/core/call.hpp"
#include "tutti/detail/core/reduction.hpp"
#include "tutti/detail/core/uneven.hpp"

namespace tutti {

// One rank's checked request. A buffer that this rank does not use is null.
struct Operation {
  Call call;  // the executor sets call.number, unless the call is tagged
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  bool in_place = false;
  Factor premultiplier{};
  tuttiStream_t stream = nullptr;
  int* source = nullptr;                         // where a tagged receive stores its sender's rank
  std::shared_ptr<const UnevenBlocks> uneven{};  // null if each block has call.count elements

  // The sizes of the buffers, on the ranks that use them.
  [[nodiscard]] std::uint64_t input_bytes(int ranks) const {
    if (uneven) return uneven->input_bytes();
    return call.count * size_of(call.type) * (input_per_rank(call.kind) ? ranks : 1);
  }
  [[nodiscard]] std::uint64_t output_bytes(int ranks) const {
    if (uneven) return uneven->output_bytes();
    return call.count * size_of(call.type) * (output_per_rank(call.kind) ? ranks : 1);
  }
};

}  // namespace tutti
