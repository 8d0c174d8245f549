// FIFOs between the ranks of one host, laid out side by side in a segment.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <memory>
#include <span>

#include "transport/doorbell.hpp"
#include "transport/link.hpp"
#include "transport/shm/heap.hpp"
#include "transport/shm/pool.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {

// The part of a segment that the FIFOs and pools need.
std::size_t region_bytes(int ranks, int channels);

// Slots shrink as a host's ranks grow, so that a rank that talks to all of them still needs little memory.
constexpr std::size_t slot_bytes(int ranks_on_fullest_host, bool beside_a_network = false) {
  constexpr std::size_t kSmallest = 16 << 10;  // that the widest schedule fits
  const std::size_t affordable =
      std::max<std::size_t>(std::bit_floor((2U << 20) / ranks_on_fullest_host), kSmallest);
  if (!beside_a_network) return std::min(affordable, kLargestSlot);
  // A network charges for each message, and for each packet of a little under 64 KiB. A power of two would
  // spill into one more.
  return std::max(std::min(affordable, 2 * kLargestSlot) / 128 * 127, kSmallest);
}

// One rank's way to the FIFOs of a segment. The segment and the doorbells outlive the links.
class Region {
 public:
  struct Plan {
    const Segment* segment;
    std::size_t offset;
    std::span<Doorbell> doorbells;  // one for each rank
    int channels;
    std::size_t slot_bytes;
    std::atomic<bool>* lent = nullptr;  // as SharedLink takes it; orders nothing
  };
  Region(const Plan& plan, int rank);

  [[nodiscard]] std::size_t slot_bytes() const { return plan_.slot_bytes; }
  // Each end of a link is opened once, and needs nothing of the other.
  [[nodiscard]] std::unique_ptr<Link> open(int peer, int channel) const;

 private:
  [[nodiscard]] std::shared_ptr<std::byte> pool_of(int rank) const;

  Plan plan_;
  int rank_;
  std::shared_ptr<Pool> pool_;
};

}  // namespace tutti::shm
