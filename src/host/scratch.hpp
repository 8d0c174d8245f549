#pragma once

#include "algorithms/schedule.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::host {

// The executor's working memory. Only the pages that calls touch cost anything.
class Scratch {
 public:
  explicit Scratch(std::size_t slot_bytes)
      : slot_bytes_(slot_bytes), memory_(map_private((2 + kMostStripes * kScratchSlots) * slot_bytes)) {}

  // Each of these two is one slot, which lasts for one step.
  [[nodiscard]] std::byte* for_result() const { return memory_.get(); }
  [[nodiscard]] std::byte* for_scaled_input() const { return memory_.get() + slot_bytes_; }
  // The blocks that a schedule calls scratch.
  [[nodiscard]] std::byte* of_schedule(int stripe) const {
    return memory_.get() + (2 + stripe * kScratchSlots) * slot_bytes_;
  }

 private:
  std::size_t slot_bytes_;
  Mapping memory_;
};

}  // namespace tutti::host
