// Allocating, freeing and classifying memory.
#include <sys/mman.h>

#include <utility>

#include "tests/standin/memory.hpp"
#include "tests/standin/streams.hpp"

using namespace tutti::standin;

namespace {

constexpr std::size_t promised_alignment = 256;

Devices only(int device) { return Devices().set(device); }

void allocate_on_host(void** pointer, std::size_t bytes, Kind kind) {
  out(pointer) = nullptr;
  wait_to_allocate(this_thread().device);
  if (bytes == 0) return;
  require(bytes <= device_memory_bytes, cudaErrorMemoryAllocation);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(data != MAP_FAILED, cudaErrorMemoryAllocation);
  fill_with_poison(data, bytes);
  add_mapping({kind, number(data), bytes, this_thread().device, nullptr, ~Devices(), ~Devices()});
  *pointer = data;
}

// Kernels must use a second address for it.
void allocate_write_combined(void** pointer, std::size_t bytes) {
  const int device = this_thread().device;
  wait_to_allocate(device);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  void* twin = mremap(data, 0, bytes, MREMAP_MAYMOVE);
  require(twin != MAP_FAILED, cudaErrorMemoryAllocation);
  add_mapping({Kind::pinned, number(twin), bytes, device, nullptr, ~Devices(), ~Devices()});
  add_mapping(
      {.kind = Kind::pinned, .begin = number(data), .bytes = bytes, .device = device, .twin = number(twin)});
  out(pointer) = data;
}

// 0 if the current device cannot reach it.
std::uintptr_t device_address(const Mapping& mapping, std::uintptr_t address) {
  if (mapping.twin != 0) return mapping.twin + (address - mapping.begin);
  return view_from(this_thread().device, address).readable ? address : 0;
}

bool starts(const void* pointer, Kind kind) {
  const auto found = mappings().find(number(pointer));
  return found != mappings().end() && found->second.kind == kind;
}

void release(void* pointer) {
  const Mapping mapping = mappings().at(number(pointer));
  wait_to_free(mapping.device);
  remove_mapping(mapping.begin);
  if (mapping.twin != 0) {
    remove_mapping(mapping.twin);
    munmap(pointer_from(mapping.twin), mapping.bytes);
  }
  // What an importer sees after the exporter's cudaFree is undefined.
  if (mapping.backing && mapping.backing->exported) fill_with_poison(mapping.backing->data, mapping.bytes);
  if (mapping.kind == Kind::pinned || mapping.kind == Kind::managed) munmap(pointer, mapping.bytes);
}

bool is_pinned(const Mapping& mapping) {
  return mapping.kind == Kind::pinned || mapping.kind == Kind::registered;
}

// A field report says that the driver does not know what cudaMallocAsync gave during a capture.
const Mapping* known_mapping(std::uintptr_t address) {
  const Mapping* mapping = find_mapping(address);
  return mapping && mapping->kind != Kind::graph ? mapping : nullptr;
}

void read_attribute(void* data, CUpointer_attribute attribute, std::uintptr_t address) {
  const Mapping* found = known_mapping(address);
  const Mapping mapping = found ? *found : Mapping{Kind::device, 0, 0, CU_DEVICE_INVALID};
  const auto give = [&]<class T>(T value) { out(static_cast<T*>(data)) = found ? value : T{}; };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:  // managed memory counts as device memory here
      return give(static_cast<unsigned>(is_pinned(mapping) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE));
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return give(mapping.kind == Kind::managed ? 1U : 0U);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      out(static_cast<int*>(data)) = mapping.device;
      return;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      require(this_thread().has_context, CUDA_ERROR_INVALID_CONTEXT);
      return give(device_address(mapping, address));
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return give(mapping.id);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return give(mapping.backing ? 0 : address);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return give(mapping.begin);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return give(mapping.bytes);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return give(mapping.kind == Kind::device);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:  // there are no pools here
      return give(CUmemoryPool{});
    default:
      fault("pointer attribute " + std::to_string(attribute) + " is not modelled; add it to allocation.cpp");
  }
}

}  // namespace

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return runtime_call([&] {
    const int device = this_thread().device;
    out(devPtr) = nullptr;
    wait_to_allocate(device);
    if (size == 0) return;
    const auto backing = Backing::create(size, {gpu_of(device), false});
    const std::uintptr_t begin = fresh_addresses(size) + promised_alignment;
    add_mapping({Kind::device, begin, size, device, backing, only(device), only(device)});
    *devPtr = pointer_from(begin);
  });
}

// In a capture, the memory lasts as long as the graph, its executables and their launches.
cudaError_t cudaMallocAsync(void** devPtr, size_t size, cudaStream_t hStream) {
  return runtime_call([&] {
    const auto stream = find_stream(hStream);
    const int device = stream->device;
    const std::uintptr_t begin = fresh_addresses(size) + promised_alignment;
    out(devPtr) = pointer_from(begin);
    add_mapping({stream->captured.capture ? Kind::graph : Kind::device, begin, size, device,
                 Backing::create(size, {gpu_of(device), false}), only(device), only(device)});
    if (stream->captured.capture)
      stream->captured.capture->graph->allocations[begin] =
          std::shared_ptr<void>(nullptr, [begin](void*) { remove_mapping(begin); });
    enqueue(*stream, {"an allocation", device});
  });
}

cudaError_t cudaFreeAsync(void* devPtr, cudaStream_t hStream) {
  return runtime_call([&] {
    const auto stream = find_stream(hStream);
    const std::uintptr_t begin = number(devPtr);
    const auto& capture = stream->captured.capture;
    require(capture ? capture->graph->allocations.contains(begin) : starts(devPtr, Kind::device));
    Work work{"a free", stream->device};
    if (!capture) work.action = [begin] { remove_mapping(begin); };
    enqueue(*stream, std::move(work));
  });
}

cudaError_t cudaMallocManaged(void** devPtr, size_t size, unsigned /*flags*/) {
  return runtime_call([&] { allocate_on_host(devPtr, size, Kind::managed); });
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned flags) {
  return runtime_call([&] {
    if ((flags & cudaHostAllocWriteCombined) != 0) return allocate_write_combined(pHost, size);
    allocate_on_host(pHost, size, Kind::pinned);
  });
}

cudaError_t cudaMallocHost(void** ptr, size_t size) {
  return runtime_call([&] { allocate_on_host(ptr, size, Kind::pinned); });
}

cudaError_t cudaFree(void* devPtr) {
  return runtime_call([&] {
    if (!devPtr) return;
    require(starts(devPtr, Kind::device) || starts(devPtr, Kind::managed));
    release(devPtr);
  });
}

cudaError_t cudaFreeHost(void* ptr) {
  return runtime_call([&] {
    if (!ptr) return;
    require(starts(ptr, Kind::pinned));
    release(ptr);
  });
}

cudaError_t cudaHostRegister(void* ptr, size_t size, unsigned flags) {
  return runtime_call([&] {
    const int device = this_thread().device;
    require(ptr != nullptr && size > 0 && !is_device_address(number(ptr)));
    wait_to_allocate(device);
    const auto next = mappings().lower_bound(number(ptr));
    require(find_mapping(number(ptr)) == nullptr &&
                (next == mappings().end() || next->first >= number(ptr) + size),
            cudaErrorHostMemoryAlreadyRegistered);
    const Devices users = (flags & cudaHostRegisterPortable) != 0 ? ~Devices() : only(device);
    add_mapping({Kind::registered, number(ptr), size, device, nullptr, users, users});
  });
}

cudaError_t cudaHostUnregister(void* ptr) {
  return runtime_call([&] {
    require(starts(ptr, Kind::registered), cudaErrorHostMemoryNotRegistered);
    release(ptr);
  });
}

cudaError_t cudaHostGetDevicePointer(void** pDevice, void* pHost, unsigned flags) {
  return runtime_call([&] {
    const Mapping* mapping = find_mapping(number(pHost));
    require(flags == 0 && mapping != nullptr && is_pinned(*mapping) &&
            device_address(*mapping, number(pHost)) != 0);
    out(pDevice) = pointer_from(device_address(*mapping, number(pHost)));
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call([&] {
    out(free) = out(total) = device_memory_bytes;
    for (const auto& [begin, mapping] : mappings())
      if (mapping.backing && mapping.device == this_thread().device) *free -= std::min(*free, mapping.bytes);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  return runtime_call([&] {
    cudaPointerAttributes& result = out(attributes) = {};
    result.device = cudaInvalidDeviceId;
    const Mapping* mapping = known_mapping(number(ptr));
    if (!mapping) return;
    result.type = is_pinned(*mapping) ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    if (mapping->kind == Kind::managed) result.type = cudaMemoryTypeManaged;
    result.device = mapping->device;
    result.devicePointer = pointer_from(device_address(*mapping, number(ptr)));
    if (!mapping->backing) result.hostPointer = pointer_from(number(ptr));
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  return driver_call([&] {
    if (!known_mapping(ptr)) return CUDA_ERROR_INVALID_VALUE;  // every host call comes here, so no exception
    read_attribute(data, attribute, ptr);
    return CUDA_SUCCESS;
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): NVIDIA's prototype
CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr ptr) {
  return driver_call([&] {
    for (unsigned i = 0; i < numAttributes; ++i) read_attribute(data[i], attributes[i], ptr);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* pbase, size_t* psize, CUdeviceptr dptr) {
  return driver_call([&] {
    require(this_thread().has_context, CUDA_ERROR_INVALID_CONTEXT);
    const Mapping* mapping = find_mapping(dptr);
    require(mapping != nullptr, CUDA_ERROR_NOT_FOUND);
    if (pbase) *pbase = mapping->begin;
    if (psize) *psize = mapping->bytes;
  });
}
