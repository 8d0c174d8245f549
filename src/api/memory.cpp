// Memory that the library allocates for its user.
#include "cuda/engine.hpp"
#include "src/api/errors.hpp"
#include "transport/registration_cache.hpp"
#include "transport/shm/heap.hpp"

namespace api = tutti::api;

tuttiResult_t tuttiMemAlloc(void** ptr, size_t size) {
  return api::guarded(__func__, [&] {
    api::required(ptr, "ptr") = nullptr;
    if (size == 0) return;
    const std::optional<int> device = tutti::cuda::current_device();
    const std::shared_ptr<std::byte> memory =
        device ? tutti::cuda::allocate(size, *device) : tutti::shm::allocate(size);
    tutti::add_allocation(memory, size);
    *ptr = memory.get();
  });
}

tuttiResult_t tuttiMemFree(void* ptr) {
  return api::guarded(__func__, [&] {
    if (ptr && !tutti::free_allocation(ptr))
      tutti::fail(tuttiInvalidArgument, "ptr is not a live allocation from tuttiMemAlloc.");
  });
}
