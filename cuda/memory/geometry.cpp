#include "cuda/memory/geometry.hpp"

#include <algorithm>

#include "algorithms/tiling.hpp"

namespace tutti::cuda {
namespace {

constexpr std::size_t kKiB = 1 << 10;
constexpr std::size_t kMiB = 1 << 20;

constexpr std::uint32_t kPairDepth = 8;  // so that as many sends can end before their receives as in NCCL
constexpr int kProxiedStripes = 8;       // a network wants fewer and larger messages
constexpr std::uint32_t kLlBytes = 4 * kKiB;

// How many units the slots of each channel have. Within a host only the tree all-reduce uses the second
// channel for collectives. Between hosts the hierarchical algorithms do too.
struct Proportions {
  std::array<std::uint32_t, kChannels> slots;
  std::uint32_t largest_unit;
  // Below this size, fewer stripes are better, since a fence would cover too few bytes.
  std::uint32_t small_unit;
};
constexpr Proportions kWithinHost{{9, 2, 4}, 12 * kKiB, 2 * kKiB};
constexpr Proportions kWithProxies{{4, 4, 2}, 16 * kKiB, 4 * kKiB};

Geometry geometry_of(std::size_t ranks, int stripes, Proportions proportions, std::uint32_t unit,
                     const Tuning& tuning) {
  Geometry geometry{stripes, (stripes + 1) / 2};
  const std::uint32_t ll_bytes = tuning.ll_bytes != 0 ? tuning.ll_bytes : std::min(unit, kLlBytes);
  for (int channel = 0; channel < kChannels; ++channel) {
    const bool is_pair = channel == kPairChannel;
    // A collective's message may hold a member for every rank.
    const std::uint64_t least = is_pair ? 0 : ranks * kMemberAlignment;
    const std::uint32_t slot =
        round_up(std::max<std::uint64_t>(unit * proportions.slots.at(channel), least), kLineBytes);
    const std::uint32_t ll = round_up(channel == 0 ? ll_bytes : ll_bytes / 4, kCacheLine);
    geometry.shapes.at(channel) = {is_pair ? kPairDepth : kMinFifoDepth, std::min(ll, slot), slot};
  }
  return geometry;
}

}  // namespace

Geometry geometry_for(std::size_t ranks, std::size_t near, int stripes, const Tuning& tuning) {
  const std::size_t peers = ranks - 1;
  const bool proxied = near < peers;
  const Proportions proportions = proxied ? kWithProxies : kWithinHost;
  if (proxied) stripes = std::min(stripes, kProxiedStripes);
  if (tuning.slot_bytes != 0)
    return geometry_of(ranks, stripes, proportions, tuning.slot_bytes / proportions.slots[0], tuning);

  // The budgets allow for the programs, for rounding and for a network's own buffers.
  const std::size_t gpu_budget = (ranks <= 8 ? 62 : ranks <= 64 ? 56 : 40) * kMiB;
  const std::size_t pinned_budget = std::min(peers * 6 * kMiB, 256 * kMiB);
  std::uint32_t unit = proportions.largest_unit;
  const auto current = [&] { return geometry_of(ranks, stripes, proportions, unit, tuning); };
  const auto fits = [&] {
    const Geometry geometry = current();
    return near * geometry.inbox_bytes() + stripes * geometry.scratch_bytes() <= gpu_budget &&
           (!proxied || 2 * peers * geometry.inbox_bytes() <= pinned_budget);
  };
  constexpr std::uint32_t kStep = 256;
  while (!fits() && unit > proportions.small_unit) unit -= kStep;
  while (!fits() && stripes > 1) --stripes;
  while (!fits() && unit > kStep) unit -= kStep;
  return current();
}

}  // namespace tutti::cuda
