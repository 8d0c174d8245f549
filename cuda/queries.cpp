// Queries that a program with no GPU work makes too. They go to the driver, which answers "not initialised"
// at once where the runtime would start CUDA.
#include <array>

#include "cuda/engine.hpp"
#include "transport/cuda_ipc/runtime.hpp"
#include "tutti/detail/os/readable.hpp"

namespace tutti::cuda {

bool driver_installed() { return has_driver(); }

// These attributes need no current context.
Location locate(const void* pointer) {
  unsigned int type = 0;
  unsigned int managed = 0;
  int device = 0;
  const CUresult result = read_attributes(pointer,
                                          {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                           CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL},
                                          type, managed, device);
  // Exit handlers can run after CUDA's own, and by then only host memory is left.
  if (result == CUDA_ERROR_DEINITIALIZED && cpu_can_read(pointer)) return {};
  if (result != CUDA_SUCCESS) return {.error = result};
  if (managed != 0 || type == CU_MEMORYTYPE_HOST) return {Memory::shared};
  return {type == CU_MEMORYTYPE_DEVICE ? Memory::device : Memory::host, device};
}

bool reaches_pageable_memory(int device) {
  int reaches = 0;
  return succeeded(cudaDeviceGetAttribute(&reaches, cudaDevAttrPageableMemoryAccess, device)) && reaches != 0;
}

std::optional<int> current_device() {
  CUdevice device = 0;
  if (!has_driver() || TUTTI_DRIVER(cuCtxGetDevice)(&device) != CUDA_SUCCESS) return std::nullopt;
  return device;
}

int device_count() {
  int count = 0;
  return has_driver() && succeeded(cudaGetDeviceCount(&count)) ? count : 0;
}

std::string pci_bus_id(int device) {
  std::array<char, 32> id{};
  return succeeded(cudaDeviceGetPCIBusId(id.data(), id.size(), device)) ? id.data() : "";
}

}  // namespace tutti::cuda
