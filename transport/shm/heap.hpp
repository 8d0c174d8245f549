// Host memory that other processes of this host can map, and so read in place. All of a process's lies in one
// sparse memfd, which a peer opens through /proc. Where it may not, the data is copied like any other.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti::shm {

inline constexpr std::size_t kLargestSlot = 128 << 10;
// Up to this size, copying a message is quicker than waiting for the receiver to read it in place.
inline constexpr std::size_t kZeroCopyThreshold = 32 << 10;

// The memory is aligned to a page, and freed when its last owner goes. A forked child gets a private copy.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

// Tells a link's receiver how to open the sender's heap, and holds its answer. It lies in shared memory that
// starts as zeros.
struct HeapOffer {
  enum class State : std::uint32_t { none, made, accepted, declined };
  std::atomic<State> state;  // release/acquire: `made` publishes the rest
  pid_t pid;
  int fd;
  dev_t device;
  ino_t inode;
};

// Where the range lies in this process's heap, if it does and the peer has accepted the offer. Makes the
// offer the first time that it would serve.
std::optional<std::uint64_t> zero_copy_offset(const std::byte* start, std::size_t bytes, HeapOffer& offer);

struct PeerFile;

// One link's view of its peer's heap, for one thread at a time. All the process's views of a heap share one
// descriptor and one mapping of each window, which last while any view holds them.
class PeerHeap {
 public:
  // Opens the heap and answers the offer, if one is waiting for an answer.
  void consider(HeapOffer& offer);
  // The address of that offset in the heap. A whole slot can be read there, until the next call.
  const std::byte* at(std::uint64_t offset);

 private:
  std::shared_ptr<PeerFile> file_;
  std::map<std::uint64_t, std::shared_ptr<std::byte>> windows_;  // by offset
};

}  // namespace tutti::shm
