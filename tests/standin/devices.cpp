// Devices, their contexts and peer access.
#include <fmt/core.h>

#include "tests/standin/memory.hpp"
#include "tests/standin/streams.hpp"

using namespace tutti::standin;

namespace {

constexpr int compute_major = 9;

// Serves both APIs, whose attribute numbers agree.
int attribute_of(int device, int attribute) {
  require_device(device);
  const Machine& setup = runtime().machine;
  switch (attribute) {
    case cudaDevAttrMultiProcessorCount:
      return setup.resident_blocks;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return setup.block_threads;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return shared_bytes_per_block;
    case cudaDevAttrWarpSize:
      return 32;
    case cudaDevAttrComputeCapabilityMajor:
      return compute_major;
    case cudaDevAttrPageableMemoryAccess:
      return setup.pageable_access ? 1 : 0;
    case cudaDevAttrPciBusId:
      return gpu_of(device) + 1;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return setup.vmm ? 1 : 0;
    case cudaDevAttrMaxBlocksPerMultiprocessor:
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrManagedMemory:
    case cudaDevAttrConcurrentManagedAccess:
    case cudaDevAttrConcurrentKernels:
    case cudaDevAttrHostRegisterSupported:
    case cudaDevAttrCanUseHostPointerForRegisteredMem:
      return 1;
    case cudaDevAttrComputeCapabilityMinor:
    case cudaDevAttrComputeMode:
    case cudaDevAttrPciDeviceId:
    case cudaDevAttrPciDomainId:
    case cudaDevAttrIntegrated:
    case cudaDevAttrKernelExecTimeout:
    case cudaDevAttrHostNativeAtomicSupported:
    case cudaDevAttrCooperativeLaunch:
    case cudaDevAttrGPUDirectRDMASupported:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
      return 0;
    default:
      fault(fmt::format("device attribute {} is not modelled; add it to devices.cpp", attribute));
  }
}

bool claims_peer_access(int device, int peer) {
  require_device(device);
  require_device(peer);
  return device != peer && link_between(gpu_of(device), gpu_of(peer)) != Link::absent;
}

CUcontext context_of(int device) { return pointer_from<CUcontext>(device + 1); }

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call([&] { out(count) = runtime().machine.devices; }, Needs::driver);
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call([&] { make_current(device); }, Needs::driver);
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call([&] { out(device) = this_thread().device; }, Needs::driver);
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  return runtime_call([&] { out(driverVersion) = CUDA_VERSION; }, Needs::nothing);
}

cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) {
  return runtime_call([&] { out(runtimeVersion) = CUDART_VERSION; }, Needs::nothing);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  return runtime_call([&] { out(value) = attribute_of(device, attr); }, Needs::driver);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  const auto describe = [&] {
    cudaDeviceProp& p = out(prop) = {};
    const auto get = [&](cudaDeviceAttr attribute) { return attribute_of(device, attribute); };
    fmt::format_to_n(p.name, sizeof p.name - 1, "CPU stand-in");
    fmt::format_to_n(p.uuid.bytes, sizeof p.uuid.bytes, "stand-in GPU {:03}", gpu_of(device));
    p.totalGlobalMem = device_memory_bytes;
    p.major = compute_major;
    p.warpSize = get(cudaDevAttrWarpSize);
    p.multiProcessorCount = get(cudaDevAttrMultiProcessorCount);
    p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsPerMultiProcessor =
        get(cudaDevAttrMaxThreadsPerBlock);
    p.maxBlocksPerMultiProcessor = get(cudaDevAttrMaxBlocksPerMultiprocessor);
    p.sharedMemPerBlock = get(cudaDevAttrMaxSharedMemoryPerBlock);
    p.pciBusID = get(cudaDevAttrPciBusId);
    p.unifiedAddressing = get(cudaDevAttrUnifiedAddressing);
    p.canMapHostMemory = get(cudaDevAttrCanMapHostMemory);
    p.managedMemory = get(cudaDevAttrManagedMemory);
    p.concurrentKernels = get(cudaDevAttrConcurrentKernels);
  };
  return runtime_call(describe, Needs::driver);
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  const auto print = [&] {
    require(pciBusId != nullptr && len > 0);
    *fmt::format_to_n(pciBusId, len - 1, "0000:{:02X}:00.0", attribute_of(device, cudaDevAttrPciBusId)).out =
        0;
  };
  return runtime_call(print, Needs::driver);
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call([] {
    refuse_if_device_captures(this_thread().device);
    synchronise_device(this_thread().device);
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* canAccessPeer, int device, int peerDevice) {
  return runtime_call([&] { out(canAccessPeer) = claims_peer_access(device, peerDevice) ? 1 : 0; },
                      Needs::driver);
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags) {
  return runtime_call([&] {
    const int device = this_thread().device;
    require(flags == 0);
    require(peerDevice != device, cudaErrorInvalidDevice);
    require(claims_peer_access(device, peerDevice), cudaErrorPeerAccessUnsupported);
    refuse_if_capture_forbids();
    require(!runtime().peers_enabled[device][peerDevice], cudaErrorPeerAccessAlreadyEnabled);
    runtime().peers_enabled[device].set(peerDevice);
    runtime().contexts.set(peerDevice);
  });
}

cudaError_t cudaDeviceDisablePeerAccess(int peerDevice) {
  return runtime_call([&] {
    require_device(peerDevice);
    Devices& enabled = runtime().peers_enabled[this_thread().device];
    require(enabled[peerDevice], cudaErrorPeerAccessNotEnabled);
    enabled.reset(peerDevice);
    forget_translations();
  });
}

CUresult cuInit(unsigned Flags) {
  return driver_call([&] { require(Flags == 0); }, Needs::driver);
}

CUresult cuDeviceGetCount(int* count) {
  return driver_call([&] { out(count) = runtime().machine.devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return driver_call([&] {
    require_device(ordinal);
    out(device) = ordinal;
  });
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev) {
  return driver_call([&] { out(pi) = attribute_of(dev, attrib); });
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  return driver_call(
      [&] { out(pctx) = this_thread().has_context ? context_of(this_thread().device) : nullptr; });
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  return driver_call([&] {
    require(number(ctx) <= most_devices && (ctx == nullptr || runtime().contexts[number(ctx) - 1]),
            CUDA_ERROR_INVALID_CONTEXT);
    this_thread().has_context = ctx != nullptr;
    this_thread().device = ctx ? static_cast<int>(number(ctx)) - 1 : 0;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return driver_call([&] {
    require(this_thread().has_context, CUDA_ERROR_INVALID_CONTEXT);
    out(device) = this_thread().device;
  });
}

#if CUDA_VERSION >= 13000
CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext ctx) {
  if (!ctx) return cuCtxGetDevice(device);
  return driver_call([&] {
    require(number(ctx) <= most_devices, CUDA_ERROR_INVALID_CONTEXT);
    out(device) = static_cast<int>(number(ctx)) - 1;
  });
}
#endif

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags, int* active) {
  return driver_call([&] {
    require_device(dev);
    out(flags) = 0;
    out(active) = runtime().contexts[dev] ? 1 : 0;
  });
}
