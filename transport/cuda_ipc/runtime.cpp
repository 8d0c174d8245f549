#include "transport/cuda_ipc/runtime.hpp"

#include <dlfcn.h>

namespace tutti::cuda {

void* find_in_driver(const char* name) {
  static void* const library = dlopen(TUTTI_CUDA_DRIVER, RTLD_NOW | RTLD_LOCAL);
  return library ? dlsym(library, name) : nullptr;
}

bool succeeded(cudaError_t result) {
  if (result != cudaSuccess) cudaGetLastError();
  return result == cudaSuccess;
}

void check(cudaError_t result, std::string_view action) {
  if (!succeeded(result))
    fail(tuttiUnhandledCudaError, "cannot {}: {} (CUDA error {})", action, cudaGetErrorString(result),
         static_cast<int>(result));
}

// The runtime gives the driver's errors the same numbers.
void check(CUresult result, std::string_view action) { check(static_cast<cudaError_t>(result), action); }

CUcontext current_context() {
  CUcontext context = nullptr;
  return has_driver() && TUTTI_DRIVER(cuCtxGetCurrent)(&context) == CUDA_SUCCESS ? context : nullptr;
}

ContextScope::ContextScope(int device) {
  if (!has_driver())
    fail(tuttiUnhandledCudaError, "cannot use GPU {}: no NVIDIA driver is installed", device);
  const cudaError_t result = cudaSetDevice(device);
  // An exit handler may destroy a communicator after CUDA has ended, which leaves no context to change.
  if (result != cudaSuccess && result != cudaErrorCudartUnloading)
    check(result, fmt::format("use GPU {}", device));
  current_ = current_context();
}

ContextScope::~ContextScope() {
  if (current_ != previous_) TUTTI_DRIVER(cuCtxSetCurrent)(previous_);
}

void ContextScope::switch_to(CUcontext context) {
  if (context == current_) return;
  check(TUTTI_DRIVER(cuCtxSetCurrent)(context), "use the communicator's GPU");
  current_ = context;
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a CUDA stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create a CUDA event");
  return Event(event);
}

DeviceMemory device_memory(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocate {} bytes of GPU memory", bytes));
  return DeviceMemory(static_cast<std::byte*>(memory));
}

OpenedMemory open_memory(const cudaIpcMemHandle_t& handle) {
  void* memory = nullptr;
  check(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess), "open a peer's GPU memory");
  return OpenedMemory(static_cast<std::byte*>(memory));
}

PinnedMemory::PinnedMemory(const Descriptor& memory, std::size_t offset, std::size_t bytes)
    : mapping_(map_shared(memory, offset, bytes)) {
  check(cudaHostRegister(get(), bytes, cudaHostRegisterPortable | cudaHostRegisterMapped),
        fmt::format("pin {} bytes of host memory", bytes));
  registration_.reset(get());
  void* address = nullptr;
  check(cudaHostGetDevicePointer(&address, get(), 0), "map pinned memory");
  on_gpu_ = static_cast<std::byte*>(address);
}

}  // namespace tutti::cuda
