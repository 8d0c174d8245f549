// Global memory: who owns each address, when loads return, and when stores arrive.
#pragma once

#include <cstddef>
#include <map>
#include <unordered_set>
#include <vector>

#include "tests/gpu/model/timing.hpp"
#include "tests/standin/control.hpp"

namespace tutti::gpu_model {

using Addresses = PerLane<std::uint64_t>;

// One warp's load or store, once its addresses are translated.
struct Access {
  void write(const Lanes* words) const;  // `words` are consecutive registers

  Mask lanes;
  int bytes;  // for each lane
  PerLane<std::byte*> places;
};

// All GPUs' memory, and the stores that are on their way between GPUs.
class GlobalMemory {
 public:
  // A load from one of `uncached`, which are addresses of allocations, misses the L2 cache.
  GlobalMemory(const Timing& timing, std::vector<std::uint64_t> uncached)
      : timing_(timing), uncached_(std::move(uncached)) {}

  // An allocation, as one GPU sees it.
  struct Region : standin::Allocation {
    bool on_peer = false;
    Cycle load_cycles = 0;
    Cycle store_cycles = 0;  // until it is acknowledged
  };
  // Throws if the GPU cannot reach the address.
  const Region& region_at(int gpu, std::uint64_t address);

  void send(Cycle departure, const Access& access, const Lanes* words);
  void deliver_until(Cycle time);

  [[nodiscard]] const Timing& timing() const { return timing_; }

 private:
  struct Store {
    Access access;
    std::array<Lanes, 4> words;
  };

  Timing timing_;
  std::vector<std::uint64_t> uncached_;
  std::map<std::pair<int, std::uint64_t>, Region> regions_;  // by GPU and last address
  std::multimap<Cycle, Store> in_flight_;                    // by arrival
};

// One multiprocessor's way to global memory: an L1 cache, and limits on its rates of loading and storing.
class MemoryPort {
 public:
  MemoryPort(GlobalMemory& memory, int gpu) : memory_(&memory), gpu_(gpu) {}

  // These translate the addresses into `access.places`. A load returns when its data arrives, and a store
  // when its registers are free. An atomic's caller changes the memory itself.
  Cycle load(Cycle now, const Addresses& addresses, Access& access, bool strong);
  Cycle store(Cycle now, const Addresses& addresses, Access& access, const Lanes* words);
  Cycle atomic(Cycle now, const Addresses& addresses, Access& access);
  Cycle load_parameter(Cycle now, std::uint32_t offset);  // by a generic address

  // When a fence that is issued now ends.
  [[nodiscard]] Cycle fence(Cycle now) const;
  void invalidate_l1();
  // Leaves out stores to the host, which may be the heartbeat of a kernel that is stuck.
  [[nodiscard]] Cycle last_store() const { return last_store_; }

 private:
  enum class Use : std::uint8_t { load, cached_load, store };

  struct Traffic {
    int sectors = 0;
    Cycle latency = 0;
    Mask to_peers = 0;
    bool to_gpu = false;
  };

  Traffic translate(const Addresses& addresses, Access& access, Use use);
  bool hits_l1(std::uint64_t sector);
  Cycle depart(Cycle now, const Traffic& traffic);

  GlobalMemory* memory_;
  int gpu_;
  std::array<GlobalMemory::Region, 64> recent_regions_{};
  std::unordered_set<std::uint64_t> l1_sectors_;
  double loads_end_ = 0;  // when the port has carried all that was issued
  double stores_end_ = 0;
  Cycle acknowledged_ = 0;
  Cycle last_store_ = 0;
};

}  // namespace tutti::gpu_model
