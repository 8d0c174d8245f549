// CUDA's runtime and driver, with errors as exceptions and handles as owners.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::cuda {

// The driver is loaded at run time, so that the library also loads where there is none.
void* find_in_driver(const char* name);
#define TUTTI_DRIVER(name)                                                                \
  ([] {                                                                                   \
    static const auto found = reinterpret_cast<decltype(&::name)>(find_in_driver(#name)); \
    return found;                                                                         \
  }())
// True if the driver is installed and new enough. cuMemSetAccess is the newest function that Tutti uses.
inline bool has_driver() { return TUTTI_DRIVER(cuMemSetAccess) != nullptr; }

// Reads a pointer's attributes, as in read_attributes(pointer, {CU_POINTER_ATTRIBUTE_MEMORY_TYPE}, type). For
// a pointer that CUDA does not know, the values are zero.
template <typename... Values>
CUresult read_attributes(const void* pointer, std::array<CUpointer_attribute, sizeof...(Values)> attributes,
                         Values&... values) {
  if (!has_driver()) return CUDA_ERROR_NOT_INITIALIZED;
  std::array places = {static_cast<void*>(&values)...};
  return TUTTI_DRIVER(cuPointerGetAttributes)(attributes.size(), attributes.data(), places.data(),
                                              reinterpret_cast<CUdeviceptr>(pointer));
}

// True if the call succeeded. A failure is cleared, so that it does not stay as the thread's last error.
bool succeeded(cudaError_t result);
// These throw "cannot <action>: <CUDA's reason>".
void check(cudaError_t result, std::string_view action);
void check(CUresult result, std::string_view action);

CUcontext current_context();  // null if the thread has none

// Lets this thread make calls that an open capture would forbid, such as allocations and queries of events.
class RelaxedCapture {
 public:
  RelaxedCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Switches the thread's context, with no CUDA call for one that is current already. Afterwards the thread has
// the context that it had before, or none.
class ContextScope {
 public:
  ContextScope() = default;
  explicit ContextScope(int device);  // switches to the GPU's primary context, and creates that if need be
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  void switch_to(CUcontext context);

 private:
  CUcontext previous_ = current_context();
  CUcontext current_ = previous_;
};

// Makes a GPU current and relaxes the capture mode. All GPU work uses it, except the launch of a call.
class OnDevice {
 public:
  explicit OnDevice(int device) : context_(device) {}

 private:
  ContextScope context_;
  RelaxedCapture relaxed_;
};

// Owners of CUDA's handles. Make and destroy them with their GPU current.
template <auto destroy>
struct Destroy {
  template <typename Handle>
  void operator()(Handle handle) const {
    succeeded(destroy(handle));
  }
};
using Stream = std::unique_ptr<CUstream_st, Destroy<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Destroy<cudaEventDestroy>>;
using DeviceMemory = std::unique_ptr<std::byte, Destroy<cudaFree>>;
using OpenedMemory = std::unique_ptr<std::byte, Destroy<cudaIpcCloseMemHandle>>;

Stream make_stream();  // non-blocking
Event make_event();
DeviceMemory device_memory(std::size_t bytes);
OpenedMemory open_memory(const cudaIpcMemHandle_t& handle);  // the handle is from another process

// Host memory that all GPUs reach. The mapping is the library's own, because CUDA unmaps what it has
// allocated when the program exits, and the library's threads may still be polling then.
class PinnedMemory {
 public:
  explicit PinnedMemory(std::size_t bytes) : PinnedMemory(anonymous_memory(bytes), 0, bytes) {}  // zeroed
  PinnedMemory(const Descriptor& memory, std::size_t offset, std::size_t bytes);

  [[nodiscard]] std::byte* get() const { return mapping_.get(); }
  // The current GPU's address for a pointer into this memory.
  template <typename T>
  [[nodiscard]] T* on_gpu(T* pointer) const {
    return reinterpret_cast<T*>(on_gpu_ + (reinterpret_cast<std::byte*>(pointer) - get()));
  }

 private:
  Mapping mapping_;
  std::unique_ptr<std::byte, Destroy<cudaHostUnregister>> registration_;
  std::byte* on_gpu_ = nullptr;
};

}  // namespace tutti::cuda
