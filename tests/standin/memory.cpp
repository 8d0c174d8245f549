#include "tests/standin/memory.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace tutti::standin {
namespace {

constexpr std::size_t arena_bytes = std::size_t{128} << 30;

struct AddressSpace {
  std::uintptr_t arena = 0;
  std::uintptr_t next = 0;
  std::map<std::uintptr_t, Mapping> mappings;
  std::map<ino_t, std::weak_ptr<Backing>> by_inode;
  std::map<std::uintptr_t, const Backing*> by_data;
};
AddressSpace& space() { return immortal<AddressSpace>(); }

std::uintptr_t round_up(std::uintptr_t value, std::size_t step) { return (value + step - 1) / step * step; }

template <class Map>
auto last_at_or_before(Map& map, std::uintptr_t address) {
  auto found = map.upper_bound(address);
  return found == map.begin() ? nullptr : &std::prev(found)->second;
}

// A pointer that has been through the accessor already.
View translated_view(std::uintptr_t address) {
  const auto* found = last_at_or_before(space().by_data, address);
  if (!found) return {};
  for (std::byte* data : {(*found)->data, (*found)->data + (*found)->decoy_offset})
    if (address - number(data) < (*found)->bytes)
      return {
          .begin = number(data), .bytes = (*found)->bytes, .data = data, .readable = true, .writable = true};
  return {};
}

}  // namespace

std::shared_ptr<Backing> Backing::create(std::size_t bytes, Label label) {
  require(bytes <= device_memory_bytes, cudaErrorMemoryAllocation);
  const int descriptor = memfd_create("cuda-standin", MFD_CLOEXEC);
  require(descriptor >= 0, cudaErrorMemoryAllocation);
  if (pwrite(descriptor, &label, sizeof label, static_cast<off_t>(bytes)) != sizeof label)
    fault("cannot size a memfd");
  auto backing = adopt(descriptor);
  fill_with_poison(backing->data, bytes);
  return backing;
}

std::shared_ptr<Backing> Backing::adopt(int descriptor) {
  auto backing = std::make_shared<Backing>();
  backing->descriptor = descriptor;
  struct stat status {};
  require(fstat(descriptor, &status) == 0 && status.st_size > static_cast<off_t>(sizeof(Label)));
  if (const auto known = space().by_inode.find(status.st_ino); known != space().by_inode.end())
    return known->second.lock();

  backing->bytes = status.st_size - sizeof(Label);
  require(pread(descriptor, &backing->label, sizeof(Label), static_cast<off_t>(backing->bytes)) ==
          sizeof(Label));
  backing->decoy_offset = round_up(backing->bytes, getpagesize());
  void* data = mmap(nullptr, 2 * backing->decoy_offset, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(data != MAP_FAILED, cudaErrorMemoryAllocation);
  backing->data = static_cast<std::byte*>(data);
  backing->inode = status.st_ino;
  require(mmap(data, backing->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor, 0) == data);
  space().by_inode[backing->inode] = backing;
  space().by_data[number(data)] = backing.get();
  return backing;
}

Backing::~Backing() {
  if (descriptor >= 0) close(descriptor);
  if (!data) return;
  space().by_inode.erase(inode);
  space().by_data.erase(number(data));
  forget_translations();
  munmap(data, 2 * decoy_offset);
}

std::map<std::uintptr_t, Mapping>& mappings() { return space().mappings; }

Mapping* find_mapping(std::uintptr_t address) {
  Mapping* mapping = last_at_or_before(mappings(), address);
  return mapping && mapping->holds(address, 1) ? mapping : nullptr;
}

static int& live_count(Kind kind) {
  return kind == Kind::ipc || kind == Kind::vmm ? runtime().live.handles : runtime().live.allocations;
}

void add_mapping(const Mapping& mapping) {
  mappings().emplace(mapping.begin, mapping).first->second.id = ++runtime().last_handle;
  ++live_count(mapping.kind);
}

void remove_mapping(std::uintptr_t begin) {
  const auto found = mappings().find(begin);
  if (found == mappings().end()) fault("two threads freed the same memory");
  --live_count(found->second.kind);
  forget_translations();
  mappings().erase(found);
}

// Addresses are reused only when the arena runs out, so a stale pointer is recognised.
std::uintptr_t fresh_addresses(std::size_t bytes, std::size_t alignment) {
  AddressSpace& all = space();
  if (all.arena == 0) {
    // The bare system call spares the sanitizers from shadowing a range that is never touched.
    const long arena = syscall(SYS_mmap, nullptr, arena_bytes, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
    require(arena != -1, cudaErrorMemoryAllocation);
    all.next = all.arena = arena;
  }
  require(bytes <= arena_bytes / 2, cudaErrorMemoryAllocation);
  for (int laps = 0; laps < 2;) {
    const std::uintptr_t begin = round_up(all.next, alignment);
    all.next = begin + bytes + alignment;
    const Mapping* last = last_at_or_before(all.mappings, all.next);
    if (all.next > all.arena + arena_bytes) {
      all.next = all.arena;
      ++laps;
    } else if (!last || last->begin + last->bytes <= begin) {
      return begin;
    }
  }
  throw Refusal{cudaErrorMemoryAllocation};
}

bool is_device_address(std::uintptr_t address) {
  return space().arena != 0 && address - space().arena < arena_bytes;
}

// Only the ends of a large range, because touching every page of every slab would dominate the tests' time.
void fill_with_poison(void* data, std::size_t bytes) {
  const std::size_t end = std::min<std::size_t>(bytes, 256 << 10);
  std::memset(data, poison, end);
  if (bytes > end) std::memset(static_cast<std::byte*>(data) + bytes - end, poison, end);
}

View view_from(int device, std::uintptr_t address) {
  const Mapping* mapping = find_mapping(address);
  if (!mapping) return translated_view(address);
  const Backing* backing = mapping->backing.get();
  const bool as_peer = mapping->kind == Kind::device && runtime().peers_enabled[device][mapping->device];
  return {.begin = mapping->begin,
          .bytes = mapping->bytes,
          .data = backing ? backing->data : pointer_from<std::byte*>(mapping->begin),
          .decoy = backing ? backing->data + backing->decoy_offset : nullptr,
          .link = backing ? link_between(gpu_of(device), backing->label.gpu) : Link::sound,
          .readable = as_peer || mapping->readers[device],
          .writable = as_peer || mapping->writers[device],
          .on_host = backing == nullptr};
}

Allocation allocation_at(int device, std::uintptr_t address) {
  const std::lock_guard lock(runtime().mutex);
  const Mapping* mapping = find_mapping(address);
  const View view = view_from(device, address);
  if (!mapping || !view.readable) return {};
  return {view.begin, view.bytes, view.data, mapping->backing ? mapping->backing->label.gpu : -1,
          view.writable};
}

}  // namespace tutti::standin
