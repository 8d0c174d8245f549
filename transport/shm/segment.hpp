#pragma once

#include <cstddef>
#include <memory>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti::shm {

// Views start at multiples of this, which is a multiple of every Linux page size.
inline constexpr std::size_t kViewAlignment = std::size_t{64} << 10;
constexpr std::size_t aligned_for_view(std::size_t bytes) {
  return (bytes + kViewAlignment - 1) / kViewAlignment * kViewAlignment;
}

// Anonymous memory that the ranks of one host share. It grows with use, and only touched pages cost anything.
class Segment {
 public:
  explicit Segment(Descriptor memory);

  // Maps part of the segment. Ranks in one process get the same address, so that a race detector sees them
  // synchronise.
  [[nodiscard]] std::shared_ptr<std::byte> view(std::size_t offset, std::size_t bytes) const;
  [[nodiscard]] const Descriptor& descriptor() const { return memory_; }

 private:
  struct Views;
  Descriptor memory_;
  std::shared_ptr<Views> views_;
};

}  // namespace tutti::shm
