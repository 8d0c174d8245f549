// One call whose result is checked.
#pragma once

#include <cstdint>

#include "tutti.h"

namespace tutti::faults {

struct Trial {
  enum Kind : std::uint8_t {
    broadcast,
    scatter,
    gather,
    reduce,
    all_gather,
    all_reduce,
    reduce_scatter,
    all_to_all,
    shift,
    kKinds
  };
  Kind kind = all_reduce;
  std::size_t count = 1;
  int root = 0;
  std::uint32_t salt = 0;  // of the data

  // Throws if the call succeeds with a wrong result, or writes outside its output whatever it returns.
  tuttiResult_t run(tuttiComm_t comm) const;
};

}  // namespace tutti::faults
