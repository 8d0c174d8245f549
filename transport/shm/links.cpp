#include "transport/shm/links.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "transport/shm/link.hpp"

namespace tutti::shm {
namespace {

constexpr std::size_t kSlotsPerRing = 8;
constexpr std::size_t kFifoSpacing = kViewAlignment + kSlotsPerRing * kLargestSlot;
constexpr std::size_t kMulticastSpacing = (Multicast::kSlots + 1) * 2 * kLargestSlot;

}  // namespace

std::size_t region_bytes(int ranks, int channels) {
  return (kMulticastSpacing + kFifoSpacing * ranks * channels) * ranks;
}

std::size_t slot_bytes(int ranks_on_fullest_host, bool beside_a_network) {
  const std::size_t affordable = std::max(std::bit_floor((2U << 20) / ranks_on_fullest_host), 16U << 10);
  if (!beside_a_network) return std::min(affordable, kLargestSlot);
  // A network charges for each message, and for each packet of a little under 64 KiB. A power of two would
  // spill into one more.
  return std::min(affordable, 2 * kLargestSlot) / 128 * 127;
}

Region::Region(const Plan& plan, int rank)
    : plan_(plan),
      rank_(rank),
      multicast_(std::make_shared<Multicast>(multicast_area(rank), plan.slot_bytes)) {}

std::shared_ptr<std::byte> Region::multicast_area(int rank) const {
  // A reader may take a whole slot from the last payload.
  return plan_.segment->view(plan_.offset + rank * kMulticastSpacing,
                             (Multicast::kSlots + 1) * plan_.slot_bytes);
}

std::unique_ptr<Link> Region::open(int peer, int channel) const {
  const std::size_t ranks = plan_.doorbells.size();
  const auto ring_bytes =
      static_cast<std::uint32_t>(kSlotsPerRing * std::min(std::bit_ceil(plan_.slot_bytes), kLargestSlot));
  const auto end = [&](int from, int to) {
    const std::size_t fifo = (from * ranks + to) * plan_.channels + channel;
    return End(plan_.segment->view(plan_.offset + ranks * kMulticastSpacing + fifo * kFifoSpacing,
                                   kViewAlignment + ring_bytes),
               ring_bytes, plan_.doorbells[peer]);
  };
  return std::make_unique<SharedLink>(SendingEnd(end(rank_, peer), multicast_),
                                      ReceivingEnd(end(peer, rank_), multicast_area(peer)), plan_.lent);
}

}  // namespace tutti::shm
