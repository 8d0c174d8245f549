#include "transport/registration_cache.hpp"

#include <pthread.h>

#include <bit>
#include <cstdint>
#include <map>
#include <mutex>

#include "tutti/detail/core/error.hpp"

namespace tutti {
namespace {

struct RegistrationCache {
  // A registration's key is its owner and the user's handle. An allocation's is null and its address.
  using Key = std::pair<const Registrations*, std::uintptr_t>;
  struct Entry {
    std::span<std::byte> memory;                                     // empty once it has been freed
    std::map<const MemoryDomain*, std::shared_ptr<void>> handles{};  // null where registering failed
    std::shared_ptr<std::byte> allocation{};
  };

  auto begin_of(const Registrations* owner) { return entries.lower_bound({owner, 0}); }
  auto end_of(const Registrations* owner) { return entries.upper_bound({owner, UINTPTR_MAX}); }

  std::mutex mutex;
  std::map<Key, Entry> entries;
  std::uintptr_t last_handle = 0;
  std::uintptr_t last_inherited = 0;  // a forked child must not end the registrations up to this one
};

// The table is never destroyed, since exit handlers may make calls, and CUDA may have ended by then.
RegistrationCache& registration_cache() {
  static auto* const cache = new RegistrationCache;
  return *cache;
}

// Fork handlers that are registered at load take their locks after the program's handlers, and release them
// first. So the program may allocate and free in its handlers, and under the locks that they take.
[[maybe_unused]] const int cache_fork_handlers =
    pthread_atfork([] { registration_cache().mutex.lock(); }, [] { registration_cache().mutex.unlock(); },
                   [] {
                     RegistrationCache& cache = registration_cache();
                     cache.last_inherited = cache.last_handle;
                     cache.mutex.unlock();
                   });

bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  return one.data() < other.data() + other.size() && other.data() < one.data() + one.size();
}

}  // namespace

void add_allocation(const std::shared_ptr<std::byte>& memory, std::size_t bytes) {
  RegistrationCache& cache = registration_cache();
  const std::lock_guard lock(cache.mutex);
  cache.entries[{nullptr, std::bit_cast<std::uintptr_t>(memory.get())}] = {{memory.get(), bytes}, {}, memory};
}

bool free_allocation(const void* start) {
  RegistrationCache& cache = registration_cache();
  decltype(cache.entries)::node_type freed;  // outlasts the lock, since freeing GPU memory may block
  const std::lock_guard lock(cache.mutex);
  freed = cache.entries.extract({nullptr, std::bit_cast<std::uintptr_t>(start)});
  if (!freed) return false;
  // A registration holds pages, not addresses, so the next allocation here would be sent from the old ones.
  for (auto each = cache.end_of(nullptr); each != cache.entries.end(); ++each) {
    auto& [key, entry] = *each;
    if (key.second > cache.last_inherited && overlap(entry.memory, freed.mapped().memory)) entry = {};
  }
  return true;
}

Registrations::~Registrations() {
  RegistrationCache& cache = registration_cache();
  const std::lock_guard lock(cache.mutex);
  cache.entries.erase(cache.begin_of(this), cache.end_of(this));
}

void* Registrations::add(std::span<std::byte> memory, const MemoryDomain& domain) {
  RegistrationCache::Entry entry{memory, {{&domain, domain.register_memory(memory)}}};
  ever_any_ = true;
  RegistrationCache& cache = registration_cache();
  const std::lock_guard lock(cache.mutex);
  cache.entries[{this, ++cache.last_handle}] = std::move(entry);
  return std::bit_cast<void*>(cache.last_handle);
}

bool Registrations::remove(const void* handle) {
  RegistrationCache& cache = registration_cache();
  decltype(cache.entries)::node_type removed;  // outlasts the lock, since deregistering is slow
  const std::lock_guard lock(cache.mutex);
  removed = cache.entries.extract({this, std::bit_cast<std::uintptr_t>(handle)});
  return !removed.empty();
}

const void* Registrations::find(std::span<const std::byte> range, const MemoryDomain& domain) const {
  if (!ever_any()) return nullptr;
  RegistrationCache& cache = registration_cache();
  const std::lock_guard lock(cache.mutex);
  // The newest comes first, in case an older one is of memory that was unmapped without being deregistered.
  for (auto each = cache.end_of(this), first = cache.begin_of(this); each != first;) {
    RegistrationCache::Entry& entry = (--each)->second;
    const std::span<std::byte> memory = entry.memory;
    if (range.data() < memory.data() || range.data() + range.size() > memory.data() + memory.size()) continue;
    const auto [handle, is_new] = entry.handles.try_emplace(&domain);
    try {
      if (is_new) handle->second = domain.register_memory(memory);
    } catch (const Error&) {
      continue;  // the buffer is then copied, like any other memory
    }
    if (handle->second) return handle->second.get();
  }
  return nullptr;
}

}  // namespace tutti
