// Memory that the library allocates for its user.
#include <pthread.h>

#include <map>
#include <mutex>

#include "cuda/engine.hpp"
#include "src/api/errors.hpp"
#include "src/communicator/transport_selector.hpp"
#include "transport/shm/heap.hpp"

namespace tutti::api {
namespace {

struct Allocations {
  struct Entry {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes = 0;
  };
  std::mutex mutex;
  std::map<void*, Entry> by_address;
};

// Never destroyed, as CUDA may have ended by then. A forked child may free what it has inherited.
Allocations& allocations() {
  static auto* const all = new Allocations;
  return *all;
}

// Fork handlers that are registered at load take their locks after the program's handlers, and release them
// first. So the program may allocate and free in its handlers, and under the locks that they take.
[[maybe_unused]] const int allocations_fork_handlers = [] {
  TransportSelector::end_registrations_in({});  // the first use of its lock registers that lock's handlers
  const auto unlock = [] { allocations().mutex.unlock(); };
  return pthread_atfork([] { allocations().mutex.lock(); }, unlock, unlock);
}();

}  // namespace
}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiMemAlloc(void** ptr, size_t size) {
  return api::guarded(__func__, [&] {
    api::required(ptr, "ptr") = nullptr;
    if (size == 0) return;
    const std::optional<int> device = tutti::cuda::current_device();
    const std::shared_ptr<std::byte> memory =
        device ? tutti::cuda::allocate(size, *device) : tutti::shm::allocate(size);
    const std::lock_guard lock(api::allocations().mutex);
    api::allocations().by_address[memory.get()] = {memory, size};
    *ptr = memory.get();
  });
}

tuttiResult_t tuttiMemFree(void* ptr) {
  return api::guarded(__func__, [&] {
    if (!ptr) return;
    std::unique_lock lock(api::allocations().mutex);
    const auto allocation = api::allocations().by_address.extract(ptr);
    lock.unlock();
    if (!allocation) tutti::fail(tuttiInvalidArgument, "ptr is not a live allocation from tuttiMemAlloc.");
    // A registration holds pages, not addresses, so the next allocation here would be sent from the old ones.
    tutti::TransportSelector::end_registrations_in(
        {allocation.mapped().memory.get(), allocation.mapped().bytes});
  });
}
