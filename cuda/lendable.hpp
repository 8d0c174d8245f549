// The user's buffers that other processes may open: those that are registered, and those from allocate().
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace tutti::cuda {

// What one cudaMalloc gave. Peer access covers such memory, and a legacy handle can export it. Pools and
// cuMem mappings have access lists of their own.
struct Allocation {
  std::uint64_t id = 0;  // never used again, unlike the address
  std::byte* base = nullptr;
};
std::optional<Allocation> allocation_of(const void* pointer, int device);

struct Lendable {
  std::span<std::byte> range;
  Allocation allocation;
  std::shared_ptr<std::byte> memory;   // if it is the library's to free
  std::atomic<bool> withdrawn{false};  // orders nothing
};

// Null if there is none that holds the whole buffer. Safe from any thread.
std::shared_ptr<Lendable> find_lendable(std::span<const std::byte> buffer, int device);

// Keeps buffers lendable. Its end withdraws them, and gives peers a fraction of a second to close them.
class Lendables {
 public:
  Lendables() = default;
  Lendables(const Lendables&) = delete;
  Lendables& operator=(const Lendables&) = delete;
  ~Lendables();

  // Returns a handle, or null for memory that cannot be lent.
  void* add(std::span<std::byte> range, int device, std::shared_ptr<std::byte> memory = {});
  // Null if the handle is not one of these.
  std::shared_ptr<Lendables> split_off(void* handle);

 private:
  std::vector<std::shared_ptr<Lendable>> members_;
};

}  // namespace tutti::cuda
