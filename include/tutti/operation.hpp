#pragma once

#include <cstddef>

#include "tutti.h"
#include "tutti/call.hpp"
#include "tutti/reduction.hpp"

namespace tutti {

// One rank's checked request. A buffer that this rank does not use is null.
struct Operation {
  Call call;  // the executor that runs it gives the number, unless it is tagged
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  bool in_place = false;
  Factor premultiplier;
  tuttiStream_t stream = nullptr;
  int* source = nullptr;  // for the sender of a tagged receive
};

}  // namespace tutti
