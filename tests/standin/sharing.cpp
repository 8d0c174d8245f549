// Sharing device memory between processes: legacy IPC and virtual memory management.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <span>
#include <vector>

#include "tests/standin/memory.hpp"
#include "tests/standin/streams.hpp"

using namespace tutti::standin;

namespace {

struct IpcHandle {
  pid_t process;
  int descriptor;
  ino_t inode;
};

struct Vmm {
  Table<CUmemGenericAllocationHandle, Backing, &Live::handles> handles;
  std::map<std::uintptr_t, std::size_t> reservations;
};

Vmm& vmm() {
  require(runtime().machine.vmm, CUDA_ERROR_NOT_SUPPORTED);
  return immortal<Vmm>();
}

bool whole_granules(std::size_t bytes) { return bytes > 0 && bytes % granule_bytes == 0; }

bool anything_mapped(std::uintptr_t begin, std::size_t bytes) {
  const auto next = mappings().lower_bound(begin);
  return find_mapping(begin) != nullptr || (next != mappings().end() && next->first < begin + bytes);
}

// The range must consist of whole mappings.
std::vector<std::uintptr_t> mappings_covering(std::uintptr_t begin, std::size_t bytes) {
  std::vector<std::uintptr_t> starts;
  std::uintptr_t address = begin;
  while (address < begin + bytes) {
    const auto found = mappings().find(address);
    require(found != mappings().end() && found->second.kind == Kind::vmm);
    starts.push_back(address);
    address += found->second.bytes;
  }
  require(bytes > 0 && address == begin + bytes);
  return starts;
}

int device_at(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  require_device(location.id);
  return location.id;
}

}  // namespace

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* devPtr) {
  return runtime_call([&] {
    require(runtime().machine.legacy_ipc, cudaErrorNotSupported);
    const Mapping* mapping = find_mapping(number(devPtr));
    require(mapping != nullptr && mapping->kind == Kind::device);
    if (mapping->begin != number(devPtr)) fault("cudaIpcGetMemHandle takes only an allocation's start");
    mapping->backing->exported = true;
    const IpcHandle contents{getpid(), mapping->backing->descriptor, mapping->backing->inode};
    std::memcpy((out(handle) = {}).reserved, &contents, sizeof contents);
  });
}

cudaError_t cudaIpcOpenMemHandle(void** devPtr, cudaIpcMemHandle_t handle, unsigned flags) {
  return runtime_call([&] {
    const int device = this_thread().device;
    IpcHandle contents{};
    std::memcpy(&contents, handle.reserved, sizeof contents);
    require(runtime().machine.legacy_ipc, cudaErrorNotSupported);
    require(devPtr != nullptr && flags == cudaIpcMemLazyEnablePeerAccess);
    require(contents.process != getpid(), cudaErrorDeviceUninitialized);
    wait_to_allocate(device);

    const std::string path = fmt::format("/proc/{}/fd/{}", contents.process, contents.descriptor);
    struct stat status {};
    require(stat(path.c_str(), &status) == 0 && status.st_ino == contents.inode);
    const auto backing = Backing::adopt(open(path.c_str(), O_RDWR | O_CLOEXEC));
    require(link_between(gpu_of(device), backing->label.gpu) != Link::absent, cudaErrorPeerAccessUnsupported);
    for (auto& [begin, mapping] : mappings()) {
      if (mapping.backing != backing || mapping.device != device) continue;
      ++mapping.opens;
      *devPtr = pointer_from(begin);
      return;
    }
    const std::uintptr_t begin = fresh_addresses(backing->bytes);
    const Devices opener = Devices().set(device);
    add_mapping({Kind::ipc, begin, backing->bytes, device, backing, opener, opener});
    *devPtr = pointer_from(begin);
  });
}

cudaError_t cudaIpcCloseMemHandle(void* devPtr) {
  return runtime_call([&] {
    wait_to_free(this_thread().device);
    Mapping* mapping = find_mapping(number(devPtr));
    require(mapping != nullptr && mapping->kind == Kind::ipc && mapping->begin == number(devPtr));
    if (--mapping->opens == 0) remove_mapping(mapping->begin);
  });
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* prop,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return driver_call([&] {
    vmm();
    device_at(out(prop).location);
    out(granularity) = granule_bytes;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* prop,
                     unsigned long long flags) {
  return driver_call([&] {
    auto& handles = vmm().handles;
    require(handle != nullptr && whole_granules(size) && flags == 0 &&
            out(prop).type == CU_MEM_ALLOCATION_TYPE_PINNED);
    const bool exportable = prop->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    require(exportable || prop->requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE, CUDA_ERROR_NOT_SUPPORTED);
    const int device = device_at(prop->location);
    wait_to_allocate(device);
    *handle = handles.add(Backing::create(size, {gpu_of(device), exportable}));
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return driver_call([&] { vmm().handles.remove(handle); });
}

// CUDA gives the handle that was mapped. This gives another for the same memory.
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* addr) {
  return driver_call([&] {
    const Mapping* mapping = find_mapping(number(addr));
    require(handle != nullptr && mapping != nullptr && mapping->kind == Kind::vmm);
    *handle = vmm().handles.add(mapping->backing);
  });
}

CUresult cuMemExportToShareableHandle(void* shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType, unsigned long long flags) {
  return driver_call([&] {
    const auto backing = vmm().handles.at(handle);
    require(shareableHandle != nullptr && handleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
            flags == 0 && backing->label.exportable);
    const int descriptor = fcntl(backing->descriptor, F_DUPFD, 0);  // nothing promises close-on-exec
    require(descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(shareableHandle) = descriptor;
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* osHandle,
                                        CUmemAllocationHandleType shHandleType) {
  return driver_call([&] {
    auto& handles = vmm().handles;
    require(handle != nullptr && shHandleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
            number(osHandle) <= INT32_MAX);
    *handle = handles.add(Backing::adopt(fcntl(static_cast<int>(number(osHandle)), F_DUPFD_CLOEXEC, 0)));
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* ptr, size_t size, size_t alignment, CUdeviceptr /*addr*/,
                             unsigned long long flags) {
  return driver_call([&] {
    auto& reservations = vmm().reservations;
    require(ptr != nullptr && whole_granules(size) && (alignment & (alignment - 1)) == 0 && flags == 0);
    // Nothing says that the default alignment is more than a page.
    *ptr = fresh_addresses(size, std::max(alignment, granule_bytes)) + (alignment == 0 ? getpagesize() : 0);
    reservations[*ptr] = size;
    ++runtime().live.handles;
  });
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size) {
  return driver_call([&] {
    auto& reservations = vmm().reservations;
    require(reservations.contains(ptr) && reservations[ptr] == size && !anything_mapped(ptr, size));
    reservations.erase(ptr);
    --runtime().live.handles;
  });
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  return driver_call([&] {
    const auto backing = vmm().handles.at(handle);
    refuse_if_capture_forbids();
    require(offset == 0 && size == backing->bytes, CUDA_ERROR_NOT_SUPPORTED);
    auto reservation = vmm().reservations.upper_bound(ptr);
    require(reservation != vmm().reservations.begin());
    --reservation;
    require(flags == 0 && ptr % granule_bytes == 0 &&
            ptr + size <= reservation->first + reservation->second && !anything_mapped(ptr, size));
    add_mapping({Kind::vmm, ptr, size, backing->label.gpu - gpu_of(0), backing});
  });
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc* desc, size_t count) {
  return driver_call([&] {
    require(desc != nullptr && count > 0);
    for (const CUmemAccessDesc& access : std::span(desc, count)) {
      const int device = device_at(access.location);
      wait_to_allocate(device);
      for (const std::uintptr_t begin : mappings_covering(ptr, size)) {
        Mapping& mapping = mappings().at(begin);
        require(link_between(gpu_of(device), mapping.backing->label.gpu) != Link::absent,
                CUDA_ERROR_INVALID_DEVICE);
        mapping.readers[device] = access.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
        mapping.writers[device] = access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
      }
    }
    forget_translations();
  });
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size) {
  return driver_call([&] {
    const std::vector<std::uintptr_t> starts = mappings_covering(ptr, size);
    const Devices users = mappings().at(ptr).readers;
    for (int device = 0; device < most_devices; ++device)
      if (users[device]) wait_to_free(device);
    for (const std::uintptr_t begin : starts) remove_mapping(begin);
  });
}
