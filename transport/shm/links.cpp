#include "transport/shm/links.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "transport/shm/link.hpp"

namespace tutti::shm {
namespace {

constexpr std::size_t kSlotsPerRing = 8;
constexpr std::size_t kFifoSpacing = kViewAlignment + kSlotsPerRing * kLargestSlot;

}  // namespace

std::size_t region_bytes(int ranks, int channels) { return kFifoSpacing * ranks * ranks * channels; }

std::size_t slot_bytes(int ranks_on_fullest_host) {
  return std::clamp<std::size_t>(std::bit_floor((2U << 20) / ranks_on_fullest_host), 16 << 10, kLargestSlot);
}

std::unique_ptr<Link> Region::open(int rank, int peer, int channel) const {
  const auto ring_bytes = static_cast<std::uint32_t>(kSlotsPerRing * slot_bytes);
  const auto fifo = [&](int from, int to) {
    return segment->view(offset + ((from * doorbells.size() + to) * channels + channel) * kFifoSpacing,
                         kViewAlignment + ring_bytes);
  };
  return std::make_unique<SharedLink>(SendingEnd(fifo(rank, peer), ring_bytes, doorbells[peer]),
                                      ReceivingEnd(fifo(peer, rank), ring_bytes, doorbells[peer]), lent);
}

}  // namespace tutti::shm
