#include "transport/shm/heap.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <mutex>
#include <span>

#include "transport/shm/segment.hpp"

namespace tutti::shm {
namespace {

struct Heap {
  struct Allocation {
    std::size_t bytes;
    std::uint64_t offset;
  };
  pid_t owner = getpid();
  Descriptor memory = anonymous_memory(0);
  std::uint64_t size = 0;  // offsets are never used again
  std::map<const std::byte*, Allocation, std::greater<>> allocations;
};

std::mutex heap_mutex;
std::atomic<Heap*> heap = nullptr;  // never freed; the mutex orders its contents

void free_in(Heap& its_heap, std::byte* start, Heap::Allocation allocation) {
  const std::lock_guard lock(heap_mutex);
  its_heap.allocations.erase(start);
  munmap(start, allocation.bytes);
  if (its_heap.owner != getpid()) return;
  fallocate(its_heap.memory.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(allocation.offset), static_cast<off_t>(allocation.bytes));
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  if (const auto all = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)); bytes > all)
    fail(tuttiSystemError, "size is {}, but this host has only {} bytes of memory.", bytes, all);
  // A forked child starts a heap of its own.
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { heap_mutex.lock(); }, [] { heap_mutex.unlock(); },
                     [] {
                       heap = nullptr;
                       heap_mutex.unlock();
                     });
  std::unique_lock lock(heap_mutex);
  if (!heap) heap = new Heap;
  Heap& own = *heap;
  const Heap::Allocation allocation{(bytes + kViewAlignment - 1) / kViewAlignment * kViewAlignment, own.size};
  own.size += allocation.bytes;
  // A reader may take a whole slot from the last allocation.
  checked(ftruncate(own.memory.get(), static_cast<off_t>(own.size + kLargestSlot)), "size shared memory");
  Mapping mapping = map_shared(own.memory, allocation.offset, allocation.bytes);
  own.allocations[mapping.get()] = allocation;
  lock.unlock();
  return {mapping.release(), [&own, allocation](std::byte* start) { free_in(own, start, allocation); }};
}

std::optional<std::uint64_t> offset_to_lend(const std::byte* start, std::size_t bytes, HeapOffer& offer) {
  Heap* own = heap.load(std::memory_order_relaxed);
  if (!own) return std::nullopt;
  const std::lock_guard lock(heap_mutex);
  const auto found = own->allocations.lower_bound(start);
  if (found == own->allocations.end()) return std::nullopt;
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
