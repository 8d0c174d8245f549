// FIFOs between the ranks of one host, laid out side by side in a segment, in the order of their first use.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "transport/copy.hpp"
#include "transport/doorbell.hpp"
#include "transport/link.hpp"
#include "transport/shm/fifo.hpp"
#include "transport/shm/heap.hpp"
#include "transport/shm/pool.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {

// Slots shrink as a host's ranks grow, so that a rank that talks to all of them still needs little memory.
constexpr std::size_t slot_bytes(int ranks_on_fullest_host, bool beside_a_network = false) {
  constexpr std::size_t kSmallest = 16 << 10;  // the least that the widest schedule fits in
  const std::size_t affordable =
      std::max<std::size_t>(std::bit_floor((2U << 20) / ranks_on_fullest_host), kSmallest);
  if (!beside_a_network) return std::min(affordable, kLargestSlot);
  // A network charges for each message, and for each packet of a little under 64 KiB. A power of two would
  // spill into one more.
  return std::max(std::min(affordable, 2 * kLargestSlot) / 128 * 127, kSmallest);
}

// One rank's view of the FIFOs in a segment. The segment and the doorbells outlive the links.
class Region {
 public:
  struct Plan {
    const Segment* segment;
    std::size_t offset;             // the region takes the segment from here on
    std::span<Doorbell> doorbells;  // one for each rank of the communicator
    int local_ranks;                // how many of them share the segment
    int channels;
    std::size_t slot_bytes;
    std::optional<CopyMethod> forced_copy{};
  };
  Region(const Plan& plan, int rank);

  [[nodiscard]] std::size_t slot_bytes() const { return plan_.slot_bytes; }
  // Each end of a link is opened once, and needs nothing of the other. Throws if the segment cannot grow.
  [[nodiscard]] std::unique_ptr<Link> open(int peer, int channel);

 private:
  // Names a FIFO or a pool.
  struct Part;
  [[nodiscard]] std::size_t bytes_of(Part part) const;
  std::size_t offset_of(Part part);
  std::shared_ptr<std::byte> view(std::size_t offset, std::size_t bytes) const;

  Plan plan_;
  int rank_;
  FifoSize fifo_size_;
  std::shared_ptr<Pool> pool_;

  // The region starts with a list of the parts that follow it, to which any rank may append.
  std::shared_ptr<std::byte> list_;
  std::size_t entries_read_ = 0;
  std::size_t next_offset_ = 0;                             // where the first entry not yet read has its part
  std::unordered_map<std::uint32_t, std::size_t> offsets_;  // where the parts that concern this rank lie
};

}  // namespace tutti::shm
