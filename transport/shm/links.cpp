#include "transport/shm/links.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "transport/shm/link.hpp"

namespace tutti::shm {
namespace {

// Headers shrink as a host's ranks grow, until they fit one page with the rest of their FIFO's control block.
FifoSize fifo_size_for(const Region::Plan& plan) {
  constexpr std::size_t kSlotsPerRing = 8;
  constexpr std::uint32_t kHeadersOfRank = 16 * kMostHeaders;
  return {std::clamp<std::uint32_t>(std::bit_floor(kHeadersOfRank / plan.local_ranks), 32, kMostHeaders),
          static_cast<std::uint32_t>(kSlotsPerRing * std::min(std::bit_ceil(plan.slot_bytes), kLargestSlot))};
}

// Swap buffers follow each FIFO's ring. They belong to a pair of ranks, so a host with many ranks has none.
std::size_t swap_bytes_for(const Region::Plan& plan) {
  return plan.local_ranks <= 16 ? SwapBuffers::kEach * plan.slot_bytes : 0;
}

}  // namespace

struct Region::Part {
  static constexpr int kPool = 255;  // in place of a channel
  static Part of(int from, int to, int channel) {
    return {1, static_cast<std::uint32_t>(from), static_cast<std::uint32_t>(to),
            static_cast<std::uint32_t>(channel)};
  }
  [[nodiscard]] bool concerns(int rank) const { return channel == kPool || from == rank || to == rank; }

  std::uint32_t listed : 2;  // never 0, since an entry of 0 ends the list
  std::uint32_t from : 11;
  std::uint32_t to : 11;
  std::uint32_t channel : 8;
  static_assert(TUTTI_MAX_RANKS <= 1 << 11);
};

Region::Region(const Plan& plan, int rank) : plan_(plan), rank_(rank), fifo_size_(fifo_size_for(plan)) {}

std::size_t Region::bytes_of(Part part) const {
  // A pool has a spare slot, since a reader may read a whole slot's length from its last payload.
  return aligned_for_view(part.channel == Part::kPool
                              ? (Pool::kSlots + 1) * plan_.slot_bytes
                              : kViewAlignment + fifo_size_.ring_bytes + swap_bytes_for(plan_));
}

// A rank appends a part only after it has read all earlier entries, so no part is listed twice. Appending is
// one atomic step, so a rank that stops or dies holds up nobody.
std::size_t Region::offset_of(Part part) {
  using Entry = std::atomic<std::uint32_t>;  // orders nothing, as a part starts as zeroed memory
  if (!list_) {
    const std::size_t ranks = plan_.local_ranks;
    const std::size_t bytes = aligned_for_view(ranks * (1 + ranks * plan_.channels) * sizeof(Entry));
    list_ = view(plan_.offset, bytes);
    next_offset_ = plan_.offset + bytes;
  }
  const auto wanted = std::bit_cast<std::uint32_t>(part);
  for (; !offsets_.contains(wanted); ++entries_read_) {
    Entry& entry = reinterpret_cast<Entry*>(list_.get())[entries_read_];
    std::uint32_t found = entry.load();
    if (found == 0 && entry.compare_exchange_strong(found, wanted)) found = wanted;
    if (std::bit_cast<Part>(found).concerns(rank_)) offsets_[found] = next_offset_;
    next_offset_ += bytes_of(std::bit_cast<Part>(found));
  }
  return offsets_[wanted];
}

// Whoever maps a part grows the segment, since the rank that listed it may not have got that far.
std::shared_ptr<std::byte> Region::view(std::size_t offset, std::size_t bytes) const {
  grow_file(plan_.segment->descriptor(), offset + bytes);
  return plan_.segment->view(offset, bytes);
}

std::unique_ptr<Link> Region::open(int peer, int channel) {
  const auto memory_of = [&](Part part) { return view(offset_of(part), bytes_of(part)); };
  const auto pool_of = [&](int rank) { return memory_of(Part::of(rank, rank, Part::kPool)); };
  if (!pool_) pool_ = std::make_shared<Pool>(pool_of(rank_), plan_.slot_bytes);
  const std::shared_ptr<std::byte> in = memory_of(Part::of(peer, rank_, channel));
  const std::shared_ptr<std::byte> out = memory_of(Part::of(rank_, peer, channel));
  const std::size_t ring_end = kViewAlignment + fifo_size_.ring_bytes;
  auto swap_buffers =
      swap_bytes_for(plan_) > 0
          ? std::make_unique<SwapBuffers>(out.get() + ring_end, in.get() + ring_end, plan_.slot_bytes)
          : nullptr;
  // The pool keeps a pointer into the sending end, so that end is made last.
  ReceivingEnd receiving({in, fifo_size_, plan_.doorbells[peer]}, pool_of(peer), swap_buffers.get(),
                         plan_.slot_bytes);
  return std::make_unique<SharedLink>(End(out, fifo_size_, plan_.doorbells[peer]), pool_, plan_.forced_copy,
                                      plan_.local_ranks, std::move(receiving), std::move(swap_buffers));
}

}  // namespace tutti::shm
