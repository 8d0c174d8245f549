// FIFOs between the ranks of one host, laid out side by side in a segment.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "transport/doorbell.hpp"
#include "transport/link.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {

// The part of a segment that the FIFOs need.
std::size_t region_bytes(int ranks, int channels);

// Slots shrink as a host's ranks grow, so that a rank that talks to all of them still needs little memory.
std::size_t slot_bytes(int ranks_on_fullest_host);

// The FIFOs of a segment. It and the doorbells outlive the links.
struct Region {
  const Segment* segment;
  std::size_t offset;
  std::span<Doorbell> doorbells;  // one for each rank
  int channels;
  std::size_t slot_bytes;
  std::atomic<bool>* lent = nullptr;  // as SharedLink takes it; orders nothing

  // Each end of a link is opened once, and needs nothing of the other.
  [[nodiscard]] std::unique_ptr<Link> open(int rank, int peer, int channel) const;
};

}  // namespace tutti::shm
