// Owners of file descriptors and of mappings.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/os/write.hpp"

namespace tutti {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Like checked(), for a call that grows a file to `bytes`. It explains `ulimit -f`, which limits shared
// memory too.
template <typename Result>
Result checked_growth(Result result, std::string_view action, std::size_t bytes) {
  rlimit limit{};
  if (result < 0 && errno == EFBIG && getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    fail(tuttiSystemError,
         "cannot {}: it needs at least {} bytes, but the limit on a file's size is {} bytes. Raise it with "
         "`ulimit -f unlimited`.",
         action, bytes, limit.rlim_cur);
  }
  return checked(result, action);
}

// Writes all of the bytes, or throws "cannot <action>: ...".
inline void write_at(const Descriptor& file, std::size_t offset, std::span<const std::byte> bytes,
                     std::string_view action) {
  const WriteSignalGuard guard;
  for (const std::size_t end = offset + bytes.size(); !bytes.empty();) {
    const auto at = static_cast<off_t>(end - bytes.size());
    bytes = bytes.subspan(
        checked_growth(TEMP_FAILURE_RETRY(pwrite(file.get(), bytes.data(), bytes.size(), at)), action, end));
  }
}

// Makes anonymous memory at least that long. Processes may do so at once, since its seal refuses to shrink
// it.
inline void grow_file(const Descriptor& memory, std::size_t bytes) {
  const WriteSignalGuard guard;
  const int result = ftruncate(memory.get(), static_cast<off_t>(bytes));
  if (result < 0 && std::cmp_less(lseek(memory.get(), 0, SEEK_END), bytes))
    checked_growth(result, "size shared memory", bytes);
}

// Zeroed memory with no name, so that nothing is left behind after any exit. Untouched pages cost nothing.
// The label shows in /proc.
inline Descriptor anonymous_memory(std::size_t bytes, const char* label = "tutti") {
  Descriptor memory(checked(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"));
  checked(fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), "seal shared memory");
  grow_file(memory, bytes);
  return memory;
}

struct Unmap {
  std::size_t bytes = 0;
  void operator()(std::byte* start) const { munmap(start, bytes); }
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

// Zeroed memory, of which only the touched pages cost anything.
inline Mapping map_private(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  checked(start == MAP_FAILED ? -1 : 0, "map memory");
  return Mapping(static_cast<std::byte*>(start), Unmap{bytes});
}

inline Mapping map_shared(const Descriptor& memory, std::size_t offset, std::size_t bytes,
                          int protection = PROT_READ | PROT_WRITE) {
  void* start = mmap(nullptr, bytes, protection, MAP_SHARED, memory.get(), static_cast<off_t>(offset));
  checked(start == MAP_FAILED ? -1 : 0, "map shared memory");
  return Mapping(static_cast<std::byte*>(start), Unmap{bytes});
}

}  // namespace tutti
