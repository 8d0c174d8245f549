// FIFOs between the ranks of one host, laid out side by side in a segment.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "transport/doorbell.hpp"
#include "transport/link.hpp"
#include "transport/shm/multicast.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {

// The part of a segment that the FIFOs and multicast areas need.
std::size_t region_bytes(int ranks, int channels);

// Slots shrink as a host's ranks grow, so that a rank that talks to all of them still needs little memory.
std::size_t slot_bytes(int ranks_on_fullest_host, bool beside_a_network = false);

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
  [[nodiscard]] std::shared_ptr<std::byte> multicast_area(int rank) const;

  Plan plan_;
  int rank_;
  std::shared_ptr<Multicast> multicast_;
};

}  // namespace tutti::shm
