#include "cuda/lendable.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/engine.hpp"
#include "cuda/reclaim.hpp"

namespace tutti::cuda {
namespace {

struct Register {
  std::mutex mutex;
  std::multimap<std::uint64_t, std::shared_ptr<Lendable>> by_allocation;
};

// Never destroyed, as CUDA may have ended by then.
Register& all_lendables() {
  static auto* const all = new Register;
  return *all;
}

}  // namespace

std::optional<Allocation> allocation_of(const void* pointer, int device) {
  Allocation allocation;
  int owner = -1;
  unsigned int exportable = 0;
  CUmemoryPool pool = nullptr;
  const bool known =
      read_attributes(pointer,
                      {CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                       CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                       CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE},
                      allocation.id, allocation.base, owner, exportable, pool);
  if (!known || owner != device || exportable == 0 || pool || memory_of(pointer) != Memory::device)
    return std::nullopt;
  return allocation;
}

std::shared_ptr<Lendable> find_lendable(std::span<const std::byte> buffer, int device) {
  const std::optional<Allocation> allocation = allocation_of(buffer.data(), device);
  if (!allocation) return nullptr;
  const std::scoped_lock lock(all_lendables().mutex);
  for (auto [next, past] = all_lendables().by_allocation.equal_range(allocation->id); next != past; ++next) {
    const std::span<const std::byte> range = next->second->range;
    if (range.data() <= buffer.data() && std::to_address(buffer.end()) <= std::to_address(range.end()))
      return next->second;
  }
  return nullptr;
}

// After that only ledgers share a member, each until its peers have closed it.
Lendables::~Lendables() {
  std::unique_lock lock(all_lendables().mutex);
  for (const auto& member : members_) {
    member->withdrawn = true;
    auto listed = all_lendables().by_allocation.lower_bound(member->allocation.id);
    while (listed->second != member) ++listed;
    all_lendables().by_allocation.erase(listed);
  }
  lock.unlock();
  tend_ledgers_until([&] {
    return std::ranges::all_of(members_, [](const auto& member) { return member.use_count() == 1; });
  });
}

void* Lendables::add(std::span<std::byte> range, int device, std::shared_ptr<std::byte> memory) {
  const std::optional<Allocation> allocation = allocation_of(range.data(), device);
  if (!allocation) return nullptr;
  const auto member = std::make_shared<Lendable>();
  member->range = range;
  member->allocation = *allocation;
  member->memory = std::move(memory);
  members_.reserve(members_.size() + 1);  // so that it is in both places or in neither
  const std::scoped_lock lock(all_lendables().mutex);
  all_lendables().by_allocation.emplace(allocation->id, member);
  return members_.emplace_back(member).get();
}

std::shared_ptr<Lendables> Lendables::split_off(void* handle) {
  const auto found =
      std::ranges::find_if(members_, [&](const auto& member) { return member.get() == handle; });
  if (found == members_.end()) return nullptr;
  auto part = std::make_shared<Lendables>();
  part->members_.push_back(*found);
  members_.erase(found);
  return part;
}

std::shared_ptr<std::byte> allocate(std::size_t bytes, int device) {
  // On a thread that has no GPU, a bare cudaFree would create a context on GPU 0.
  const auto free_on_its_gpu = [device](std::byte* start) {
    try {
      const OnDevice scope(device);
      succeeded(cudaFree(start));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has ended, and the memory with it
    }
  };
  struct Owner {
    std::shared_ptr<std::byte> memory;
    Lendables lendables;
  };
  const OnDevice scope(device);
  const auto owner = std::make_shared<Owner>();
  owner->memory.reset(device_memory(bytes).release(), free_on_its_gpu);
  owner->lendables.add({owner->memory.get(), bytes}, device, owner->memory);
  return {owner, owner->memory.get()};
}

}  // namespace tutti::cuda
