#include "transport/shm/heap.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <mutex>

#include "transport/shm/free_list.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {
namespace {

struct Heap {
  struct Allocation {
    std::size_t bytes;
    std::uint64_t offset;
    bool shared = true;  // false once a fork has made it copy-on-write, so that the file lacks later writes
    std::shared_ptr<void> pin = std::make_shared<char>();
    Mapping copy_for_child{};  // during a fork
  };
  pid_t owner = getpid();
  Descriptor memory = anonymous_memory(0);
  FreeList free;
  std::map<std::byte*, Allocation, std::greater<>> allocations;
  std::multimap<std::byte*, Allocation, std::greater<>> freed;  // but perhaps still mapped by a child
};

std::mutex heap_mutex;
std::atomic<Heap*> heap = nullptr;  // never freed; the mutex orders its contents

struct flock lock_on(const Heap::Allocation& allocation, short type) {
  struct flock range {};
  range.l_type = type;
  range.l_start = static_cast<off_t>(allocation.offset);
  range.l_len = static_cast<off_t>(allocation.bytes);
  return range;
}

// Empty if it fails. With no file, the memory is anonymous.
Mapping map_private(const Descriptor& file, std::uint64_t offset, std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | (file ? 0 : MAP_ANONYMOUS),
                     file.get(), static_cast<off_t>(offset));
  return {start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start), Unmap{bytes}};
}

// Replaces what is mapped at `start` in one step, so that other threads may go on using that address.
bool move_to(std::byte* start, Mapping mapping) {
  const std::size_t bytes = mapping.get_deleter().bytes;
  return mapping && mremap(mapping.get(), bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start &&
         mapping.release() != nullptr;
}

// The mapping is made through a new open file description, with a lock on the range. The kernel keeps that
// lock until the last process has unmapped the range, has exited or has called exec.
bool make_copy_on_write(const Heap& own, std::byte* start, const Heap::Allocation& allocation) {
  std::array<char, 32> path{};
  fmt::format_to(path.data(), "/proc/self/fd/{}", own.memory.get());
  const Descriptor file(open(path.data(), O_RDONLY | O_CLOEXEC));
  struct flock range = lock_on(allocation, F_RDLCK);
  return fcntl(file.get(), F_OFD_SETLK, &range) == 0 &&
         move_to(start, map_private(file, allocation.offset, allocation.bytes));
}

Mapping copy_of(const Heap& own, const Heap::Allocation& allocation) {
  Mapping copy = map_private({}, 0, allocation.bytes);
  for (std::size_t done = 0; copy && done < allocation.bytes;) {
    const ssize_t bytes =
        TEMP_FAILURE_RETRY(pread(own.memory.get(), copy.get() + done, allocation.bytes - done,
                                 static_cast<off_t>(allocation.offset + done)));
    if (bytes <= 0) return {};
    done += bytes;
  }
  return copy;
}

// A copy for the child leaves the parent as it was, but takes time and memory at every fork. Copy-on-write
// takes neither, but peers can then no longer read the allocation in place.
void before_fork() {
  heap_mutex.lock();
  if (!heap) return;
  std::size_t allowance = kMostCopiedAtFork;
  for (auto& [start, allocation] : heap.load()->allocations) {
    if (!allocation.shared) continue;
    if (allocation.bytes <= allowance) {
      allowance -= allocation.bytes;
    } else if (allocation.pin.use_count() == 1) {
      allocation.shared = !make_copy_on_write(*heap, start, allocation);
    }
    if (allocation.shared) allocation.copy_for_child = copy_of(*heap, allocation);
  }
}

void after_fork_in_parent() {
  const std::lock_guard lock(heap_mutex, std::adopt_lock);
  if (!heap) return;
  for (auto& [start, allocation] : heap.load()->allocations) allocation.copy_for_child.reset();
}

// The child starts a heap of its own. If there was no memory for its copy, it gets no access at all.
void after_fork_in_child() {
  const std::lock_guard lock(heap_mutex, std::adopt_lock);
  Heap* parents = heap.exchange(nullptr);
  if (!parents) return;
  parents->memory = {};
  for (auto& [start, allocation] : parents->allocations) {
    if (allocation.shared && !move_to(start, std::move(allocation.copy_for_child)))
      mprotect(start, allocation.bytes, PROT_NONE);
  }
}

// Some kernels cannot punch holes. There the pages stay until their offsets are used again.
void reclaim(Heap& own) {
  std::erase_if(own.freed, [&](const auto& entry) {
    const Heap::Allocation& allocation = entry.second;
    struct flock range = lock_on(allocation, F_WRLCK);
    if (!allocation.shared && (fcntl(own.memory.get(), F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK))
      return false;
    fallocate(own.memory.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(allocation.offset), static_cast<off_t>(allocation.bytes));
    own.free.give_back(allocation.offset, allocation.bytes);
    return true;
  });
}

void free_in(Heap& its_heap, std::byte* start) try {
  const std::lock_guard lock(heap_mutex);
  munmap(start, its_heap.freed.insert(its_heap.allocations.extract(start))->second.bytes);
  if (&its_heap == heap && its_heap.owner == getpid()) reclaim(its_heap);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next call reclaims it
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  if (const auto all = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)); bytes > all)
    fail(tuttiSystemError, "size is {}, but this host has only {} bytes of memory.", bytes, all);
  bytes = aligned_for_view(bytes);
  [[maybe_unused]] static const int registered =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  std::unique_lock lock(heap_mutex);
  if (!heap) heap = new Heap;
  Heap& own = *heap;
  reclaim(own);
  const std::uint64_t offset = own.free.take(bytes);
  Mapping mapping;
  try {
    grow_file(own.memory,
              offset + bytes + kLargestSlot);  // a reader may take a whole slot from the last allocation
    mapping = map_shared(own.memory, offset, bytes);
    own.allocations.emplace(mapping.get(), Heap::Allocation{bytes, offset});
  } catch (const std::exception&) {
    own.free.give_back(offset, bytes);
    throw;
  }
  lock.unlock();
  return {mapping.release(), [&own](std::byte* start) { free_in(own, start); }};
}

Pins pin(std::span<const std::byte> range) {
  Heap* own = heap.load();
  if (!own) return {};
  const std::lock_guard lock(heap_mutex);
  Pins pins;
  for (auto each = own->allocations.upper_bound(range.data() + range.size());
       each != own->allocations.end() && each->first + each->second.bytes > range.data(); ++each)
    pins.push_back(each->second.pin);
  return pins;
}

std::optional<std::uint64_t> offset_to_lend(const std::byte* start, std::size_t bytes, HeapOffer& offer) {
  Heap* own = heap.load(std::memory_order_relaxed);
  if (!own) return std::nullopt;
  const std::lock_guard lock(heap_mutex);
  const auto found = own->allocations.lower_bound(start);
  if (found == own->allocations.end() || !found->second.shared) return std::nullopt;
  const std::size_t within =
      reinterpret_cast<std::uintptr_t>(start) - reinterpret_cast<std::uintptr_t>(found->first);
  if (within + bytes > found->second.bytes) return std::nullopt;

  const HeapOffer::State state = offer.state.load(std::memory_order_acquire);
  if (state == HeapOffer::State::accepted) return found->second.offset + within;
  if (struct stat file{}; state == HeapOffer::State::none && fstat(own->memory.get(), &file) == 0) {
    offer.pid = own->owner;
    offer.fd = own->memory.get();
    offer.device = file.st_dev;
    offer.inode = file.st_ino;
    offer.state.store(HeapOffer::State::made, std::memory_order_release);
  }
  return std::nullopt;
}

// In another PID namespace the path names some other file, or none.
void PeerHeap::consider(HeapOffer& offer) {
  if (offer.state.load(std::memory_order_acquire) != HeapOffer::State::made) return;
  const std::string path = fmt::format("/proc/{}/fd/{}", offer.pid, offer.fd);
  struct stat file {};
  const auto is_it = [&](int result) {
    return result == 0 && file.st_dev == offer.device && file.st_ino == offer.inode;
  };
  if (is_it(stat(path.c_str(), &file))) memory_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const bool opened = memory_ && is_it(fstat(memory_.get(), &file));
  offer.state.store(opened ? HeapOffer::State::accepted : HeapOffer::State::declined,
                    std::memory_order_release);
}

const std::byte* PeerHeap::at(std::uint64_t offset) {
  constexpr std::uint64_t kWindowBytes = 256 << 20;
  constexpr std::size_t kMostWindows = 64;
  const std::uint64_t start = offset - offset % kWindowBytes;
  if (!windows_.contains(start)) {
    if (windows_.size() == kMostWindows) windows_.clear();
    windows_.emplace(start, map_shared(memory_, start, kWindowBytes + kLargestSlot, PROT_READ));
  }
  return windows_[start].get() + (offset - start);
}

}  // namespace tutti::shm
