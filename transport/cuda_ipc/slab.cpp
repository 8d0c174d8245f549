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
  static Directory instance;
  return instance;
}

// One process's hold on cuMem memory.
class VirtualMemory {
 public:
  VirtualMemory(CUmemGenericAllocationHandle handle, std::size_t bytes) : handle_(handle), bytes_(bytes) {}
  VirtualMemory(const VirtualMemory&) = delete;
  VirtualMemory& operator=(const VirtualMemory&) = delete;
  ~VirtualMemory() {
    if (mapped_) driver()->unmap(address_, bytes_);
    if (address_ != 0) driver()->unreserve(address_, bytes_);
    driver()->release(handle_);
  }

  std::byte* map(int device) {
    // A mapping must start at a multiple of the granularity, which the default alignment need not be.
    const std::size_t alignment = std::size_t{1} << std::countr_zero(bytes_);
    check(driver()->reserve(&address_, bytes_, alignment, 0, 0), "reserve GPU addresses");
    check(driver()->map(address_, bytes_, 0, handle_, 0), "map GPU memory");
    mapped_ = true;
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check(driver()->set_access(address_, bytes_, &access, 1), "reach GPU memory");
    return reinterpret_cast<std::byte*>(address_);  // NOLINT(performance-no-int-to-ptr): the driver's type
  }

 private:
  CUmemGenericAllocationHandle handle_;
  std::size_t bytes_;
  CUdeviceptr address_ = 0;
  bool mapped_ = false;
};

View map_handle(CUmemGenericAllocationHandle handle, std::size_t bytes, int device) {
  const auto memory = std::make_shared<VirtualMemory>(handle, bytes);
  return {memory, memory->map(device)};
}

void create_virtual(Slab& slab) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, slab.offer.device};
  std::size_t unit = 0;
  check(driver()->granularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM), "size GPU memory");
  slab.offer.bytes = whole_units(slab.offer.bytes, unit);
  CUmemGenericAllocationHandle handle = 0;
  check(driver()->create(&handle, slab.offer.bytes, &properties, 0), "allocate GPU memory");
  slab.memory = map_handle(handle, slab.offer.bytes, slab.offer.device);
  int exported = -1;
  check(driver()->export_handle(&exported, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
        "export GPU memory");
  slab.descriptor = Descriptor(exported);
}

View import_virtual(const Offer& offer, const Descriptor& descriptor, int device) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor in this form
  void* shareable = reinterpret_cast<void*>(static_cast<std::intptr_t>(descriptor.get()));
  CUmemGenericAllocationHandle handle = 0;
  check(driver()->import_handle(&handle, shareable, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "import a peer's GPU memory");
  return map_handle(handle, offer.bytes, device);
}

void create_legacy(Slab& slab) {
  slab.offer.bytes = whole_units(slab.offer.bytes, kLegacyGranularity);
  slab.memory = device_memory(slab.offer.bytes);
  check(cudaIpcGetMemHandle(&slab.offer.handle, slab.memory.get()), "export GPU memory");
}

View map_pinned(const Descriptor& memory, std::size_t offset, std::size_t bytes) {
  const auto pinned = std::make_shared<PinnedMemory>(memory, offset, bytes);
  return {pinned, pinned->on_gpu(pinned->get())};
}

View borrow(const Offer& offer, int device) {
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

Slab make_slab(Sharing sharing, int device, std::size_t bytes, cudaStream_t stream) {
  Slab slab;
  slab.offer.bytes = bytes;
  slab.offer.device = device;
  switch (sharing) {
    case Sharing::pointer:
      slab.memory = device_memory(bytes);
      slab.offer.token = publish(slab.memory);
      break;
    case Sharing::descriptor:
      create_virtual(slab);
      break;
    case Sharing::legacy_ipc:
      create_legacy(slab);
      break;
    case Sharing::pinned:
      slab.descriptor = anonymous_memory(bytes);
      slab.memory = map_pinned(slab.descriptor, 0, bytes);
      return slab;
  }
  check(cudaMemsetAsync(slab.memory.get(), 0, bytes, stream), "clear GPU memory");
  check(cudaStreamSynchronize(stream), "clear GPU memory");
  return slab;
}

View map_slab(Sharing sharing, int device, const Offer& offer, const Descriptor& descriptor,
              std::size_t offset, std::size_t bytes) {
  if (sharing == Sharing::pinned) return map_pinned(descriptor, offset, bytes);
  const View whole = sharing == Sharing::pointer      ? borrow(offer, device)
                     : sharing == Sharing::descriptor ? import_virtual(offer, descriptor, device)
                                                      : View(open_memory(offer.handle));
  return {whole, whole.get() + offset};
}

}  // namespace tutti::cuda
