#include "tests/gpu/model/memory.hpp"

#include <cstring>
#include <utility>

#include "tests/gpu/model/warp.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {
namespace {

constexpr int kSectorBytes = 32;
constexpr std::size_t kL1Sectors = (256 << 10) / kSectorBytes;
// A store keeps its registers until it is this near the front of the port's queue, and for a least time.
constexpr Cycle kStoreQueueCycles = 128;
constexpr Cycle kStoreOperandCycles = 10;

template <int kBytes>
void write_lanes(const Access& access, const Lanes* words) {
  for_each_lane(access.lanes, [&](int lane) {
    for (int word = 0; word * 4 < kBytes; ++word)
      std::memcpy(access.places[lane] + word * 4, &words[word][lane], std::min(kBytes, 4));
  });
}

}  // namespace

void Access::write(const Lanes* words) const {
  if (bytes == 16) write_lanes<16>(*this, words);
  if (bytes == 8) write_lanes<8>(*this, words);
  if (bytes == 4) write_lanes<4>(*this, words);
  if (bytes == 2) write_lanes<2>(*this, words);
  if (bytes == 1) write_lanes<1>(*this, words);
}

const GlobalMemory::Region& GlobalMemory::region_at(int gpu, std::uint64_t address) {
  const auto known = regions_.lower_bound({gpu, address});
  if (known != regions_.end() && known->first.first == gpu && known->second.begin <= address)
    return known->second;

  Region region{standin::allocation_at(gpu, address)};
  if (region.bytes == 0) fail(tuttiInternalError, "the GPU cannot reach address {:#x}", address);
  region.on_peer = region.gpu >= 0 && region.gpu != gpu;
  if (region.gpu == gpu) {
    region.store_cycles = static_cast<Cycle>(timing_.l2);
    region.load_cycles =
        static_cast<Cycle>(std::ranges::count(uncached_, region.begin) > 0 ? timing_.dram : timing_.l2);
  } else {
    region.load_cycles = region.store_cycles = cycles_in(region.on_peer ? timing_.round_trip : timing_.pcie);
  }
  return regions_[{gpu, region.begin + region.bytes - 1}] = region;
}

void GlobalMemory::send(Cycle departure, const Access& access, const Lanes* words) {
  Store& store = in_flight_.emplace(departure + cycles_in(timing_.one_way), Store{access, {}})->second;
  std::copy_n(words, (access.bytes + 3) / 4, store.words.begin());
}

void GlobalMemory::deliver_until(Cycle time) {
  while (!in_flight_.empty() && in_flight_.begin()->first <= time) {
    const Store& store = in_flight_.begin()->second;
    store.access.write(store.words.data());
    in_flight_.erase(in_flight_.begin());
  }
}

bool MemoryPort::hits_l1(std::uint64_t sector) {
  if (l1_sectors_.size() == kL1Sectors) invalidate_l1();
  return !l1_sectors_.insert(sector).second;
}

void MemoryPort::invalidate_l1() {
  if (!l1_sectors_.empty()) l1_sectors_.clear();
}

// Neighbouring lanes that share a sector share its transfer.
MemoryPort::Traffic MemoryPort::translate(const Addresses& addresses, Access& access, Use use) {
  Traffic traffic;
  const std::uint64_t bytes = access.bytes;
  std::uint64_t last_sector = 0;
  GlobalMemory::Region* region = recent_regions_.data();
  for_each_lane(access.lanes, [&](int lane) {
    const std::uint64_t address = addresses[lane];
    if (address - region->begin >= region->bytes) {
      region = &recent_regions_[(address >> 21) % recent_regions_.size()];
      if (address - region->begin >= region->bytes) *region = memory_->region_at(gpu_, address);
    }
    if ((address & (bytes - 1)) != 0 || address + bytes > region->begin + region->bytes)
      fail(tuttiInternalError, "{} bytes at {:#x} are misaligned or out of bounds", bytes, address);
    access.places[lane] = region->data + (address - region->begin);
    if (region->on_peer) traffic.to_peers |= 1U << lane;
    const std::uint64_t sector = address / kSectorBytes;
    if (std::exchange(last_sector, sector) == sector) return;
    if (use == Use::cached_load && hits_l1(sector)) {
      traffic.latency = std::max(traffic.latency, kL1Cycles);
      return;
    }
    if (use == Use::store && !region->writable) fail(tuttiInternalError, "{:#x} is read-only", address);
    ++traffic.sectors;
    traffic.to_gpu = traffic.to_gpu || region->gpu >= 0;
    traffic.latency =
        std::max(traffic.latency, use == Use::store ? region->store_cycles : region->load_cycles);
  });
  return traffic;
}

// 16-byte loads are taken to stream data, which is read once, so they never hit.
Cycle MemoryPort::load(Cycle now, const Addresses& addresses, Access& access, bool strong) {
  const Traffic traffic =
      translate(addresses, access, strong || access.bytes == 16 ? Use::load : Use::cached_load);
  loads_end_ =
      std::max<double>(loads_end_, now) + traffic.sectors * kSectorBytes / memory_->timing().load_rate;
  return static_cast<Cycle>(loads_end_) + traffic.latency;
}

Cycle MemoryPort::load_parameter(Cycle now, std::uint32_t offset) {
  return now + (hits_l1(offset / kSectorBytes) ? kL1Cycles : static_cast<Cycle>(memory_->timing().l2));
}

Cycle MemoryPort::depart(Cycle now, const Traffic& traffic) {
  stores_end_ =
      std::max<double>(stores_end_, now) + traffic.sectors * kSectorBytes / memory_->timing().store_rate;
  const auto departure = static_cast<Cycle>(stores_end_);
  acknowledged_ = std::max(acknowledged_, departure + traffic.latency);
  if (traffic.to_gpu) last_store_ = departure;
  return departure;
}

Cycle MemoryPort::store(Cycle now, const Addresses& addresses, Access& access, const Lanes* words) {
  const Traffic traffic = translate(addresses, access, Use::store);
  const Cycle departure = depart(now, traffic);
  const Mask local = access.lanes & ~traffic.to_peers;
  access.lanes = traffic.to_peers;
  if (access.lanes != 0) memory_->send(departure, access, words);
  access.lanes = local;
  access.write(words);
  return std::max(now + kStoreOperandCycles, departure - kStoreQueueCycles);
}

Cycle MemoryPort::atomic(Cycle now, const Addresses& addresses, Access& access) {
  const Traffic traffic = translate(addresses, access, Use::store);
  if (traffic.to_peers != 0) fail(tuttiInternalError, "atomics on another GPU's memory are not modelled");
  return depart(now, traffic) + traffic.latency;
}

Cycle MemoryPort::fence(Cycle now) const {
  return std::max(now, acknowledged_) + cycles_in(memory_->timing().fence) + 1;
}

}  // namespace tutti::gpu_model
