#include "transport/shm/heap.hpp"

#include <fcntl.h>

#include <map>
#include <mutex>

#include "transport/shm/segment.hpp"

namespace tutti::shm {
namespace {

struct Heap {
  int owner = getpid();
  Descriptor memory = anonymous_memory(0);
  std::uint64_t size = 0;  // offsets are never used again
};

std::mutex heap_mutex;
Heap* heap = nullptr;  // never freed; a forked child starts its own

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  if (const auto all = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)); bytes > all)
    fail(tuttiSystemError, "size is {}, but this host has only {} bytes of memory.", bytes, all);
  bytes = (bytes + kViewAlignment - 1) / kViewAlignment * kViewAlignment;
  const std::lock_guard lock(heap_mutex);
  if (!heap || heap->owner != getpid()) heap = new Heap;
  const auto offset = static_cast<off_t>(std::exchange(heap->size, heap->size + bytes));
  checked(ftruncate(heap->memory.get(), static_cast<off_t>(heap->size)), "size shared memory");
  return {map_shared(heap->memory, offset, bytes).release(), [=, from = heap](std::byte* start) {
            munmap(start, bytes);
            if (from->owner == getpid())
              fallocate(from->memory.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                        static_cast<off_t>(bytes));
          }};
}

}  // namespace tutti::shm
