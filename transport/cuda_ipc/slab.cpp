#include "transport/cuda_ipc/slab.hpp"

#include <sys/random.h>

#include <bit>
#include <map>
#include <mutex>

namespace tutti::cuda {
namespace {

// Smaller allocations may share a block, all of which a legacy handle would expose.
constexpr std::size_t kLegacyGranularity = std::size_t{2} << 20;

std::size_t whole_units(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

struct Directory {
  std::mutex mutex;
  std::map<Token, std::weak_ptr<void>> objects;
};
Directory& directory() {
  static auto* const instance = new Directory;
  return *instance;
}

// Maps the allocation, and takes ownership of its handle. Each of the three steps keeps the one before it
// alive, so they are undone in reverse.
VirtualMemory map_handle(CUmemGenericAllocationHandle handle, std::size_t bytes) {
  const View allocation(nullptr, [handle](std::byte*) { TUTTI_DRIVER(cuMemRelease)(handle); });
  // A mapping must start at a multiple of the granularity, which the default alignment need not be.
  const std::size_t alignment = std::size_t{1} << std::countr_zero(bytes);
  CUdeviceptr address = 0;
  check(TUTTI_DRIVER(cuMemAddressReserve)(&address, bytes, alignment, 0, 0), "reserve GPU addresses");
  const View range(std::bit_cast<std::byte*>(address), [allocation, address, bytes](std::byte*) {
    TUTTI_DRIVER(cuMemAddressFree)(address, bytes);
  });
  check(TUTTI_DRIVER(cuMemMap)(address, bytes, 0, handle, 0), "map GPU memory");
  const auto unmap = [range, address, bytes](std::byte*) { TUTTI_DRIVER(cuMemUnmap)(address, bytes); };
  return {View(range.get(), unmap), bytes, handle};
}

bool has_attribute(int device, CUdevice_attribute attribute) {
  int value = 0;
  return TUTTI_DRIVER(cuDeviceGetAttribute)(&value, attribute, device) == CUDA_SUCCESS && value != 0;
}

Descriptor export_virtual(const VirtualMemory& memory) {
  int exported = -1;
  check(TUTTI_DRIVER(cuMemExportToShareableHandle)(&exported, memory.handle,
                                                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
        "export GPU memory");
  return Descriptor(exported);
}

VirtualMemory import_virtual(const Offer& offer, const Descriptor& descriptor) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor in this form
  void* shareable = reinterpret_cast<void*>(static_cast<std::intptr_t>(descriptor.get()));
  CUmemGenericAllocationHandle handle = 0;
  check(TUTTI_DRIVER(cuMemImportFromShareableHandle)(&handle, shareable,
                                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "import a peer's GPU memory");
  return map_handle(handle, offer.bytes);
}

View map_pinned(const Descriptor& memory, std::size_t offset, std::size_t bytes) {
  const auto pinned = std::make_shared<PinnedMemory>(memory, offset, bytes);
  return {pinned, pinned->on_gpu(pinned->get())};
}

View map_in_process(const Offer& offer, int device) {
  if (offer.device != device) {
    const cudaError_t result = cudaDeviceEnablePeerAccess(offer.device, 0);
    if (!succeeded(result) && result != cudaErrorPeerAccessAlreadyEnabled)
      check(result, "enable peer access");
  }
  View memory = std::static_pointer_cast<std::byte>(published(offer.token));
  if (!memory) fail(tuttiRemoteError, "cannot reach a peer's GPU memory: it is gone");
  return memory;
}

}  // namespace

Token new_token() {
  Token token{};
  checked(getrandom(token.data(), sizeof token, 0), "draw random bytes");
  return token;
}

Token publish(const std::shared_ptr<void>& object) {
  const Token token = new_token();
  const std::scoped_lock lock(directory().mutex);
  std::erase_if(directory().objects, [](const auto& entry) { return entry.second.expired(); });
  directory().objects[token] = object;
  return token;
}

std::shared_ptr<void> published(const Token& token) {
  const std::scoped_lock lock(directory().mutex);
  const auto found = directory().objects.find(token);
  return found == directory().objects.end() ? nullptr : found->second.lock();
}

void VirtualMemory::grant_access(int device) const {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(TUTTI_DRIVER(cuMemSetAccess)(reinterpret_cast<CUdeviceptr>(memory.get()), bytes, &access, 1),
        "reach GPU memory");
}

bool has_virtual_memory(int device) {
  return has_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
         has_attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

VirtualMemory create_virtual(int device, std::size_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  // A NIC can register what cudaMalloc gives, but cuMem memory only if this was asked for.
  properties.allocFlags.gpuDirectRDMACapable =
      has_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
  std::size_t unit = 0;
  check(TUTTI_DRIVER(cuMemGetAllocationGranularity)(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "size GPU memory");
  const std::size_t rounded = whole_units(bytes, unit);
  CUmemGenericAllocationHandle handle = 0;
  check(rounded < bytes ? CUDA_ERROR_OUT_OF_MEMORY
                        : TUTTI_DRIVER(cuMemCreate)(&handle, rounded, &properties, 0),
        fmt::format("allocate {} bytes of GPU memory", bytes));
  return map_handle(handle, rounded);
}

Slab make_slab(Sharing sharing, int device, std::size_t bytes, cudaStream_t stream, KeptMemory& kept) {
  Slab slab;
  slab.offer.bytes = bytes;
  slab.offer.device = device;
  switch (sharing) {
    case Sharing::pointer:
      slab.memory = kept.keep(device_memory(bytes), bytes);
      slab.offer.token = publish(slab.memory);
      break;
    case Sharing::descriptor: {
      const VirtualMemory created = create_virtual(device, bytes);
      slab.memory = kept.keep(created.memory, created.bytes);
      slab.offer.bytes = created.bytes;
      created.grant_access(device);
      slab.descriptor = export_virtual(created);
      break;
    }
    case Sharing::legacy_ipc:
      slab.offer.bytes = whole_units(bytes, kLegacyGranularity);
      slab.memory = kept.keep(device_memory(slab.offer.bytes), slab.offer.bytes);
      check(cudaIpcGetMemHandle(&slab.offer.handle, slab.memory.get()), "export GPU memory");
      break;
    case Sharing::pinned:
      slab.descriptor = anonymous_memory(bytes);
      slab.memory = kept.keep(map_pinned(slab.descriptor, 0, bytes));
      return slab;
  }
  check(cudaMemsetAsync(slab.memory.get(), 0, bytes, stream), "clear GPU memory");
  check(cudaStreamSynchronize(stream), "clear GPU memory");
  return slab;
}

View map_slab(Sharing sharing, int device, const Offer& offer, const Descriptor& descriptor,
              std::size_t offset, std::size_t bytes, KeptMemory& kept) {
  View whole;
  switch (sharing) {
    case Sharing::pointer:
      whole = kept.keep(map_in_process(offer, device));
      break;
    case Sharing::descriptor: {
      const VirtualMemory imported = import_virtual(offer, descriptor);
      whole = kept.keep(imported.memory);
      imported.grant_access(device);
      break;
    }
    case Sharing::legacy_ipc:
      whole = kept.keep(open_memory(offer.handle));
      break;
    case Sharing::pinned:
      return kept.keep(map_pinned(descriptor, offset, bytes));
  }
  return {whole, whole.get() + offset};
}

}  // namespace tutti::cuda
