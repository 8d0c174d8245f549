#include "transport/shm/heap.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <mutex>
#include <tuple>

#include "transport/shm/free_list.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {

// A peer's heap that this process has open. heap_mutex guards `windows`.
struct PeerFile {
  Descriptor memory;
  std::map<std::uint64_t, std::weak_ptr<std::byte>> windows{};  // by offset
};

namespace {

struct Heap {
  struct Allocation {
    std::size_t bytes;
    std::uint64_t offset;
  };
  pid_t owner = getpid();
  Descriptor memory = anonymous_memory(0);
  FreeList free;
  std::map<std::byte*, Allocation, std::greater<>> allocations;
  Mapping copy_for_child;  // of the file, during a fork
};

std::mutex heap_mutex;
std::atomic<Heap*> heap = nullptr;  // never freed; the mutex orders its contents

// The peers' heaps by device and inode, guarded by heap_mutex. The map is never freed.
using PeerFiles = std::map<std::pair<dev_t, ino_t>, std::weak_ptr<PeerFile>>;
PeerFiles* peer_files = nullptr;

constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// Maps private memory, or returns an empty Mapping. The mapping grows from one unlocked page, or mlockall
// would fill it and count it against the limit on locked memory.
Mapping map_unlocked(std::size_t bytes) {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, kPrivate, -1, 0);
  if (page == MAP_FAILED) return {};
  munlock(page, 1);
  void* start = mremap(page, 1, bytes, MREMAP_MAYMOVE);
  if (start != MAP_FAILED) return {static_cast<std::byte*>(start), Unmap{bytes}};
  munmap(page, 1);
  return {};
}

// A private copy of the file's first bytes, or empty if it fails. Untouched pages are holes in the file, and
// are skipped where the kernel can find them.
Mapping copy_of(const Descriptor& file, off_t bytes) {
  Mapping copy = map_unlocked(bytes);
  for (off_t at = 0; copy && at < bytes;) {
    const off_t data = lseek(file.get(), at, SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    at = std::max(at, data);
    const off_t hole = lseek(file.get(), at, SEEK_HOLE);
    for (const off_t end = hole > at ? std::min(hole, bytes) : bytes; at < end;) {
      const ssize_t read = TEMP_FAILURE_RETRY(pread(file.get(), copy.get() + at, end - at, at));
      if (read <= 0) return {};
      at += read;
    }
  }
  return copy;
}

// The parent keeps its pages, because peers read them in place and devices may have pinned them.
void before_fork() {
  heap_mutex.lock();
  Heap* own = heap;
  if (!own) return;
  std::uint64_t end = 0;
  for (const auto& [start, allocation] : own->allocations)
    end = std::max(end, allocation.offset + allocation.bytes);
  if (end > 0) own->copy_for_child = copy_of(own->memory, static_cast<off_t>(end));
}

void after_fork_in_parent() {
  const std::lock_guard lock(heap_mutex, std::adopt_lock);
  if (heap) heap.load()->copy_for_child.reset();
}

// The child starts a heap of its own. Where it has no copy, the addresses stay reserved but hold no memory.
void after_fork_in_child() {
  const std::lock_guard lock(heap_mutex, std::adopt_lock);
  if (peer_files) peer_files->clear();  // the child may close the descriptors that it has inherited
  Heap* parents = heap.exchange(nullptr);
  if (!parents) return;
  parents->memory = {};
  Mapping copy = std::move(parents->copy_for_child);
  bool complete = true;
  for (const auto& [start, allocation] : parents->allocations) {
    const auto [bytes, offset] = allocation;
    if (copy && mremap(copy.get() + offset, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start)
      continue;
    complete = false;
    munmap(start, bytes);
    std::ignore = mmap(start, bytes, PROT_NONE, kPrivate | MAP_FIXED, -1, 0);
  }
  copy.reset();
  if (complete) return;
  print_to_stderr(
      "fork found no memory for a copy of tuttiMemAlloc's buffers, so the child will crash if it uses them. "
      "Free some before the fork, or raise ulimit -v.");
}

// Handlers that are registered later prepare before these and resume after them. So the copy is made while
// the program's handlers hold their locks, and is in place when they run in the child.
[[maybe_unused]] const int heap_fork_handlers =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

// Some kernels cannot punch holes. There the pages stay until their offsets are used again.
void free_in(Heap& its_heap, std::byte* start) try {
  const std::lock_guard lock(heap_mutex);
  const auto [bytes, offset] = its_heap.allocations.extract(start).mapped();
  munmap(start, bytes);
  if (&its_heap != heap || its_heap.owner != getpid()) return;
  fallocate(its_heap.memory.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
  its_heap.free.give_back(offset, bytes);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only the offsets are lost
}

// The object under that key, if anything still holds it, or else the one that `make` returns.
template <typename Map, typename Make>
auto find_or_make(Map& map, const typename Map::key_type& key, const Make& make) {
  std::erase_if(map, [](const auto& entry) { return entry.second.expired(); });
  auto object = map[key].lock();
  if (!object) map[key] = object = make();
  return object;
}

// Null if it cannot be opened. In another PID namespace the path names some other file, or none.
std::shared_ptr<PeerFile> open_peer_file(const HeapOffer& offer) {
  const std::string path = fmt::format("/proc/{}/fd/{}", offer.pid, offer.fd);
  struct stat file {};
  const auto is_it = [&](int result) {
    return result == 0 && file.st_dev == offer.device && file.st_ino == offer.inode;
  };
  if (!is_it(stat(path.c_str(), &file))) return nullptr;
  Descriptor memory(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!memory || !is_it(fstat(memory.get(), &file))) return nullptr;
  return std::make_shared<PeerFile>(PeerFile{std::move(memory)});
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  if (const auto all = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)); bytes > all)
    fail(tuttiSystemError, "size is {}, but this host has only {} bytes of memory.", bytes, all);
  bytes = aligned_for_view(bytes);
  std::unique_lock lock(heap_mutex);
  if (!heap) heap = new Heap;
  Heap& own = *heap;
  const std::uint64_t offset = own.free.take(bytes);
  Mapping mapping;
  try {
    // A reader may take a whole slot from the last allocation.
    grow_file(own.memory, offset + bytes + kLargestSlot);
    mapping = map_shared(own.memory, offset, bytes);
    own.allocations.emplace(mapping.get(), Heap::Allocation{bytes, offset});
  } catch (const std::exception&) {
    own.free.give_back(offset, bytes);
    throw;
  }
  lock.unlock();
  return {mapping.release(), [&own](std::byte* start) { free_in(own, start); }};
}

std::optional<std::uint64_t> zero_copy_offset(const std::byte* start, std::size_t bytes, HeapOffer& offer) {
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

void PeerHeap::consider(HeapOffer& offer) {
  if (offer.state.load(std::memory_order_acquire) != HeapOffer::State::made) return;
  const std::lock_guard lock(heap_mutex);
  if (!peer_files) peer_files = new PeerFiles;
  file_ = find_or_make(*peer_files, {offer.device, offer.inode}, [&] { return open_peer_file(offer); });
  offer.state.store(file_ ? HeapOffer::State::accepted : HeapOffer::State::declined,
                    std::memory_order_release);
}

const std::byte* PeerHeap::at(std::uint64_t offset) {
  constexpr std::uint64_t kWindowBytes = 256 << 20;
  constexpr std::size_t kMostWindows = 64;
  const std::uint64_t start = offset - offset % kWindowBytes;
  if (!windows_.contains(start)) {
    if (!file_) fail(tuttiInternalError, "a peer sent from a heap that this rank has not opened.");
    if (windows_.size() == kMostWindows) windows_.clear();
    const std::lock_guard lock(heap_mutex);
    windows_.emplace(start, find_or_make(file_->windows, start, [&] {
                       return std::shared_ptr<std::byte>(
                           map_shared(file_->memory, start, kWindowBytes + kLargestSlot, PROT_READ));
                     }));
  }
  return windows_[start].get() + (offset - start);
}

}  // namespace tutti::shm
