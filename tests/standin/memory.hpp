// The address space. A device pointer names a range that faults; its bytes live in a memfd mapped elsewhere.
#pragma once

#include <sys/types.h>

#include <cstddef>

#include "tests/standin/runtime.hpp"

namespace tutti::standin {

constexpr std::size_t device_memory_bytes = std::size_t{16} << 30;
constexpr std::size_t granule_bytes = 2 << 20;

// A GPU's physical memory. A process maps each only once, so that ThreadSanitizer sees one address a byte.
struct Backing {
  struct Label {  // follows the bytes in the file
    int gpu;
    bool exportable;
  };

  static std::shared_ptr<Backing> create(std::size_t bytes, Label label);
  static std::shared_ptr<Backing> adopt(int descriptor);  // owns it, even on failure
  Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  ~Backing();

  int descriptor = -1;
  ino_t inode = 0;
  std::size_t bytes = 0;
  Label label{};
  std::byte* data = nullptr;  // followed by a decoy of the same size, where lost writes go
  std::size_t decoy_offset = 0;
  bool exported = false;
};

enum class Kind : std::uint8_t { device, ipc, vmm, pinned, registered, managed, graph };

struct Mapping {
  Kind kind;
  std::uintptr_t begin;
  std::size_t bytes;
  int device;
  std::shared_ptr<Backing> backing{};  // null for memory that the host can touch
  Devices readers{};                   // apart from those that peer access admits
  Devices writers{};
  int opens = 1;
  std::uint64_t id = 0;
  std::uintptr_t twin = 0;  // the devices' address for host memory that they cannot reach by the host's

  [[nodiscard]] bool holds(std::uintptr_t address, std::size_t count) const {
    return address >= begin && count <= bytes && address - begin <= bytes - count;
  }
};

std::map<std::uintptr_t, Mapping>& mappings();  // by first address
Mapping* find_mapping(std::uintptr_t address);
void add_mapping(const Mapping& mapping);
void remove_mapping(std::uintptr_t begin);

std::uintptr_t fresh_addresses(std::size_t bytes, std::size_t alignment = granule_bytes);
bool is_device_address(std::uintptr_t address);  // mapped or not
void fill_with_poison(void* data, std::size_t bytes);

// A range of addresses as one device sees it.
struct View {
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;  // zero if CUDA knows nothing of the address
  std::byte* data = nullptr;
  std::byte* decoy = nullptr;
  Link link = Link::sound;
  bool readable = false;
  bool writable = false;
  bool on_host = false;
};
View view_from(int device, std::uintptr_t address);

// Call when something that a kernel could reach is no longer so.
void forget_translations();

}  // namespace tutti::standin
