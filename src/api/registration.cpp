// Buffers that a network may use in place.
#include "src/api/handle.hpp"

namespace api = tutti::api;

namespace {

// PyTorch registers buffers from its allocator's threads during calls, so this takes no Use, which serves one
// thread.
template <typename Body>
tuttiResult_t from_any_thread(const char* function, tuttiComm_t comm, const Body& body) {
  return api::guarded(function, [&] { api::required(comm, "comm").inspect(body); });
}

}  // namespace

tuttiResult_t tuttiCommRegister(tuttiComm_t comm, void* buff, size_t size, void** handle) {
  return from_any_thread(__func__, comm, [&](tutti::Communicator& communicator) {
    api::required(handle, "handle") = nullptr;
    if (size == 0) return;
    std::byte& start = api::required(static_cast<std::byte*>(buff), "buff");
    if (size > UINTPTR_MAX - reinterpret_cast<std::uintptr_t>(buff))
      tutti::fail(tuttiInvalidArgument, "size is {}, which reaches past the end of memory.", size);
    tutti::ConnectionManager* connections = communicator.links().connections();
    if (!connections) return;
    // With a GPU, pinned and managed memory go through the kernel too.
    const tutti::cuda::Memory kind = tutti::cuda::memory_of(buff);
    const bool on_gpu =
        kind == tutti::cuda::Memory::device || (kind == tutti::cuda::Memory::shared && communicator.engine());
    *handle = connections->transports().register_buffer({{&start, size}, on_gpu});
  });
}

tuttiResult_t tuttiCommDeregister(tuttiComm_t comm, void* handle) {
  return from_any_thread(__func__, comm, [&](tutti::Communicator& communicator) {
    tutti::ConnectionManager* connections = communicator.links().connections();
    if (handle && !(connections && connections->transports().deregister_buffer(handle)))
      tutti::fail(tuttiInvalidArgument, "handle is not a live registration made on this communicator.");
  });
}

tuttiResult_t tuttiCommWindowRegister(tuttiComm_t comm, void* buff, size_t size, tuttiWindow_t* win,
                                      int /*winFlags*/) {
  return tuttiCommRegister(comm, buff, size, reinterpret_cast<void**>(win));
}

tuttiResult_t tuttiCommWindowDeregister(tuttiComm_t comm, tuttiWindow_t win) {
  return tuttiCommDeregister(comm, win);
}
