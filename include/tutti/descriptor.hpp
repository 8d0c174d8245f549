// Owners of file descriptors and of shared mappings.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <utility>

#include "tutti/error.hpp"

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

// Zeroed memory with no name, so that nothing is left behind after any exit. Untouched pages cost nothing.
inline Descriptor anonymous_memory(std::size_t bytes) {
  Descriptor memory(checked(memfd_create("tutti", MFD_CLOEXEC), "create shared memory"));
  checked(ftruncate(memory.get(), static_cast<off_t>(bytes)), "size shared memory");
  return memory;
}

struct Unmap {
  std::size_t bytes = 0;
  void operator()(std::byte* start) const { munmap(start, bytes); }
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

inline Mapping map_shared(const Descriptor& memory, std::size_t offset, std::size_t bytes,
                          int protection = PROT_READ | PROT_WRITE) {
  void* start = mmap(nullptr, bytes, protection, MAP_SHARED, memory.get(), static_cast<off_t>(offset));
  checked(start == MAP_FAILED ? -1 : 0, "map shared memory");
  return Mapping(static_cast<std::byte*>(start), Unmap{bytes});
}

}  // namespace tutti
