// Checks and translates every pointer that a kernel uses.
#include <fmt/core.h>

#include <array>
#include <atomic>

#include "tests/standin/block.hpp"
#include "tests/standin/memory.hpp"
#include "tests/standin/sanitizers.hpp"

namespace tutti::standin {
namespace {

// Orders nothing: whoever frees memory that a kernel is using races with that kernel anyway.
std::atomic<std::uint64_t> generation{1};

struct Translation {
  View view;
  std::uint64_t generation = 0;
  int device = 0;
};
std::array<Translation, 1024> translations;
std::uint64_t flipped_bits = 0;
std::atomic<std::int64_t> bytes_in_chunks{0};  // has one writer, and orders nothing

[[noreturn]] void refuse(const void* pointer, std::size_t bytes, std::string_view why) {
  kernel_fault(fmt::format("access of {} bytes at {}: {}", bytes, pointer, why));
}

[[gnu::noinline]] void translate(Translation& entry, const void* pointer, std::size_t bytes, int device) {
  const sanitizers::Unobserved bookkeeping;
  const std::lock_guard lock(runtime().mutex);
  entry = {view_from(device, number(pointer)), generation.load(std::memory_order_relaxed), device};
  // The extent of ordinary host memory is not known, so its translation serves only this access.
  if (entry.view.bytes == 0 && runtime().machine.pageable_access && !is_device_address(number(pointer)))
    entry = {{.begin = number(pointer),
              .bytes = bytes,
              .data = pointer_from<std::byte*>(number(pointer)),
              .readable = true,
              .writable = true,
              .on_host = true}};
  if (entry.view.bytes == 0)
    refuse(pointer, bytes,
           is_device_address(number(pointer)) ? "device memory that is freed, unmapped or out of bounds"
                                              : "not device, pinned or managed memory");
  if (!entry.view.readable) refuse(pointer, bytes, "this device has not been given access to it");
}

bool diverted(Link link, Access access) {
  if (link == Link::loses_writes) return access != Access::read && access != Access::poll;
  if (link == Link::loses_reads) return access == Access::read;
  return link == Link::corrupts_writes && access == Access::read_write;
}

}  // namespace

std::int64_t chunk_bytes() { return bytes_in_chunks.load(std::memory_order_relaxed); }

void forget_translations() { generation.fetch_add(1, std::memory_order_relaxed); }

void* resolve(const void* pointer, std::size_t bytes, std::size_t alignment, Access access) {
  const std::uintptr_t address = number(pointer);
  const int device = running_device();
  if (bytes == 0 || address == 0) return pointer_from(address);  // a fault only if it is dereferenced
  if ((address & (alignment - 1)) != 0)
    refuse(pointer, bytes, fmt::format("not aligned to {} bytes", alignment));
  if (access == Access::poll) note_poll(pointer);
  flipped_bits = 0;

  Translation& entry = translations[((address >> 12) + device * 0x51ED27) * 0x9E3779B97F4A7C15U >> 54];
  const View& view = entry.view;
  if (address - view.begin >= view.bytes || entry.device != device ||
      entry.generation != generation.load(std::memory_order_relaxed)) {
    if (access != Access::poll && access != Access::signal && is_private(pointer))
      return pointer_from(address);
    translate(entry, pointer, bytes, device);
  }
  const std::size_t offset = address - view.begin;
  if (bytes > view.bytes - offset)
    refuse(pointer, bytes, fmt::format("out of bounds, at offset {} of {} bytes", offset, view.bytes));

  if (access == Access::write || (access == Access::read && alignment == 16))
    bytes_in_chunks.store(chunk_bytes() + 16, std::memory_order_relaxed);
  if (access == Access::write || access == Access::signal) {
    if (!view.writable) refuse(pointer, bytes, "read-only for this device");
    // A flag in host memory may be the heartbeat of a kernel that is stuck.
    if (access == Access::write || !view.on_host) note_progress();
    if (access == Access::write && view.link == Link::corrupts_writes) flipped_bits = 0x10;
  }
  return (diverted(view.link, access) ? view.decoy : view.data) + offset;
}

std::uint64_t damage() { return flipped_bits; }

}  // namespace tutti::standin
