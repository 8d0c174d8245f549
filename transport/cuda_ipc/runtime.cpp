#include "transport/cuda_ipc/runtime.hpp"

#include <dlfcn.h>

#include <optional>

namespace tutti::cuda {
namespace {

std::optional<Driver> load_driver() {
  void* library = dlopen(TUTTI_CUDA_DRIVER, RTLD_NOW | RTLD_LOCAL);
  const auto find = [library]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
  };
  Driver found{};
  const bool complete =
      library != nullptr && find(found.current_context, "cuCtxGetCurrent") &&
      find(found.set_context, "cuCtxSetCurrent") && find(found.context_device, "cuCtxGetDevice") &&
      find(found.pointer_attributes, "cuPointerGetAttributes") &&
      find(found.granularity, "cuMemGetAllocationGranularity") && find(found.create, "cuMemCreate") &&
      find(found.release, "cuMemRelease") && find(found.export_handle, "cuMemExportToShareableHandle") &&
      find(found.import_handle, "cuMemImportFromShareableHandle") &&
      find(found.reserve, "cuMemAddressReserve") && find(found.unreserve, "cuMemAddressFree") &&
      find(found.map, "cuMemMap") && find(found.unmap, "cuMemUnmap") &&
      find(found.set_access, "cuMemSetAccess");
  return complete ? std::optional(found) : std::nullopt;
}

}  // namespace

const Driver* driver() {
  static const std::optional<Driver> loaded = load_driver();
  return loaded ? &*loaded : nullptr;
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

OnDevice::OnDevice(int device) {
  if (!driver()) fail(tuttiUnhandledCudaError, "cannot use GPU {}: no NVIDIA driver is installed", device);
  if (driver()->current_context(&previous_) != CUDA_SUCCESS) previous_ = nullptr;
  const cudaError_t result = cudaSetDevice(device);
  if (result != cudaSuccess) check(result, fmt::format("use GPU {}", device));
  succeeded(cudaThreadExchangeStreamCaptureMode(&mode_));
}

OnDevice::~OnDevice() {
  succeeded(cudaThreadExchangeStreamCaptureMode(&mode_));
  driver()->set_context(previous_);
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
