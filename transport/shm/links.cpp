#include "transport/shm/links.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "transport/shm/link.hpp"

namespace tutti::shm {
namespace {

constexpr std::size_t kSlotsPerRing = 8;
constexpr std::size_t kFifoSpacing = kViewAlignment + kSlotsPerRing * kLargestSlot;
constexpr std::size_t kPoolSpacing = (Pool::kSlots + 1) * 2 * kLargestSlot;

}  // namespace

std::size_t region_bytes(int ranks, int channels) {
  return (kPoolSpacing + kFifoSpacing * ranks * channels) * ranks;
}

Region::Region(const Plan& plan, int rank)
    : plan_(plan), rank_(rank), pool_(std::make_shared<Pool>(pool_of(rank), plan.slot_bytes)) {}

std::shared_ptr<std::byte> Region::pool_of(int rank) const {
  // A reader may take a whole slot from the last payload.
  return plan_.segment->view(plan_.offset + rank * kPoolSpacing, (Pool::kSlots + 1) * plan_.slot_bytes);
}

std::unique_ptr<Link> Region::open(int peer, int channel) const {
  const std::size_t ranks = plan_.doorbells.size();
  const auto ring_bytes =
      static_cast<std::uint32_t>(kSlotsPerRing * std::min(std::bit_ceil(plan_.slot_bytes), kLargestSlot));
  const auto end = [&](int from, int to) {
    const std::size_t fifo = (from * ranks + to) * plan_.channels + channel;
    return End(plan_.segment->view(plan_.offset + ranks * kPoolSpacing + fifo * kFifoSpacing,
                                   kViewAlignment + ring_bytes),
               ring_bytes, plan_.doorbells[peer]);
  };
  return std::make_unique<SharedLink>(SendingEnd(end(rank_, peer), pool_),
                                      ReceivingEnd(end(peer, rank_), pool_of(peer)), plan_.lent);
}

}  // namespace tutti::shm
