// Memory that the library allocates for its user.
#include <map>
#include <mutex>

#include "cuda/engine.hpp"
#include "src/api/boundary.hpp"
#include "transport/shm/heap.hpp"

namespace tutti::api {
namespace {

struct Allocations {
  std::mutex mutex;
  std::map<void*, std::shared_ptr<std::byte>> by_address;
};

// Never destroyed, as CUDA may have ended by then.
Allocations& allocations() {
  static auto* const all = new Allocations;
  return *all;
}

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
    api::allocations().by_address[memory.get()] = memory;
    *ptr = memory.get();
  });
}

tuttiResult_t tuttiMemFree(void* ptr) {
  return api::guarded(__func__, [&] {
    std::unique_lock lock(api::allocations().mutex);
    const auto allocation = api::allocations().by_address.extract(ptr);
    lock.unlock();
    if (ptr && !allocation)
      tutti::fail(tuttiInvalidArgument, "ptr is not a live allocation from tuttiMemAlloc.");
  });
}
