// Copies and fills. Each blocks the host wherever CUDA may, and returns early wherever CUDA may.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/standin/memory.hpp"
#include "tests/standin/streams.hpp"

using namespace tutti::standin;

namespace {

enum class Place : std::uint8_t { pageable, pinned, device };

Place place_of(const void* pointer, std::size_t bytes) {
  const Mapping* mapping = find_mapping(number(pointer));
  if (!mapping) {
    require(pointer != nullptr && !is_device_address(number(pointer)));
    return Place::pageable;
  }
  require(mapping->holds(number(pointer), bytes) && (mapping->readers.any() || mapping->twin != 0));
  return mapping->backing ? Place::device : Place::pinned;
}

// Looked up when the work runs, by when the memory may be gone.
std::byte* bytes_at(const void* pointer) {
  if (!is_device_address(number(pointer))) return pointer_from<std::byte*>(number(pointer));
  const Mapping* mapping = find_mapping(number(pointer));
  if (!mapping) fault("a copy or fill ran after its device memory had been freed");
  return mapping->backing->data + (number(pointer) - mapping->begin);
}

// Without peer access a copy goes through the host, and so avoids a faulty link.
template <class Write>
void write_from(int device, void* to, const Write& write) {
  const View view = view_from(device, number(to));
  const Link link = view.writable ? view.link : Link::sound;
  if (link == Link::loses_writes) return;
  std::byte* target = bytes_at(to);
  write(target);
  if (link == Link::corrupts_writes) *target ^= std::byte{0x10};
}

void require_direction(cudaMemcpyKind kind, Place to, Place from) {
  if (kind == cudaMemcpyDefault) return;
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  require(to != (to_device ? Place::pageable : Place::device) &&
          from != (from_device ? Place::pageable : Place::device));
}

void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t handle,
          bool async) {
  const auto stream = find_stream(handle);
  if (!async) refuse_if_capture_forbids();
  if (bytes == 0) return;
  const Place target = place_of(to, bytes);
  const Place source = place_of(from, bytes);
  require_direction(kind, target, source);

  std::shared_ptr<std::vector<std::byte>> staged;
  if (source == Place::pageable && !stream->captured.capture) {
    await(enqueue(*stream, {"the start of a copy from pageable memory", stream->device}));
    staged = std::make_shared<std::vector<std::byte>>(bytes_at(from), bytes_at(from) + bytes);
  }
  const auto action = [=, device = stream->device] {
    write_from(device, to,
               [&](std::byte* data) { std::memcpy(data, staged ? staged->data() : bytes_at(from), bytes); });
  };
  const OperationPtr operation =
      enqueue(*stream, {.what = "a copy", .device = stream->device, .action = action});
  const bool host_to_host = target != Place::device && source != Place::device;
  const bool has_pinned = target == Place::pinned || source == Place::pinned;
  if (target == Place::pageable || (source == Place::pageable && host_to_host) || (!async && has_pinned))
    await(operation);
}

// Dropping a slab's pages zeroes them without touching each.
void clear(std::byte* data, std::size_t bytes) {
  const std::size_t page = getpagesize();
  const std::size_t head = -number(data) % page;
  const std::size_t whole = bytes < granule_bytes / 8 ? 0 : (bytes - head) / page * page;
  if (whole == 0 || madvise(data + head, whole, MADV_REMOVE) != 0) {
    std::memset(data, 0, bytes);
    return;
  }
  std::memset(data, 0, head);
  std::memset(data + head + whole, 0, bytes - head - whole);
}

void fill(void* to, int value, std::size_t bytes, cudaStream_t handle, bool async) {
  const auto stream = find_stream(handle);
  if (!async) refuse_if_capture_forbids();
  if (bytes == 0) return;
  const Place target = place_of(to, bytes);
  require(target != Place::pageable && view_from(stream->device, number(to)).writable);
  const auto action = [=, device = stream->device] {
    write_from(device, to, [&](std::byte* data) {
      if (value == 0 && target == Place::device)
        clear(data, bytes);
      else
        std::memset(data, value, bytes);
    });
  };
  const OperationPtr operation =
      enqueue(*stream, {.what = "a fill", .device = stream->device, .action = action});
  if (!async && target == Place::pinned) await(operation);
}

}  // namespace

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  return runtime_call([&] { copy(dst, src, count, kind, nullptr, false); });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call([&] { copy(dst, src, count, kind, stream, true); });
}

cudaError_t cudaMemcpyPeer(void* dst, int dstDevice, const void* src, int srcDevice, size_t count) {
  return runtime_call([&] {
    refuse_if_capture_forbids();
    // It is ordered with all work on both devices; waiting for them is the coarsest way to do so.
    for (const int device : {dstDevice, srcDevice}) {
      require_device(device);
      synchronise_device(device);
    }
    copy(dst, src, count, cudaMemcpyDeviceToDevice, nullptr, false);
    await(find_stream(nullptr)->tail);
  });
}

cudaError_t cudaMemcpyPeerAsync(void* dst, int dstDevice, const void* src, int srcDevice, size_t count,
                                cudaStream_t stream) {
  return runtime_call([&] {
    require_device(dstDevice);
    require_device(srcDevice);
    copy(dst, src, count, cudaMemcpyDeviceToDevice, stream, true);
  });
}

cudaError_t cudaMemset(void* devPtr, int value, size_t count) {
  return runtime_call([&] { fill(devPtr, value, count, nullptr, false); });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return runtime_call([&] { fill(devPtr, value, count, stream, true); });
}
