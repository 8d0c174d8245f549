// The process's one table of user buffers: those from tuttiMemAlloc, and those that tuttiCommRegister has
// registered with a transport. Any thread may call anything here.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

namespace tutti {

// The table keeps the memory until it is freed. A forked child may free what it has inherited.
void add_allocation(const std::shared_ptr<std::byte>& memory, std::size_t bytes);
// Also ends every registration that overlaps the memory. False unless an allocation starts there.
bool free_allocation(const void* start);

// Something with which a transport registers memory, such as one NIC.
class MemoryDomain {
 public:
  virtual ~MemoryDomain() = default;
  // Returns the transport's own handle, whose destruction deregisters the memory. Throws an Error on failure.
  [[nodiscard]] virtual std::shared_ptr<void> register_memory(std::span<std::byte> memory) const = 0;
};

// One Network's entries in the table. They end with this object, which their domains must outlive.
class Registrations {
 public:
  ~Registrations();

  // Registers the memory with that domain now, and with others when find() first asks. Returns the user's
  // handle, which differs from every other that the process has had.
  void* add(std::span<std::byte> memory, const MemoryDomain& domain);
  // False unless add() gave the handle here, and it has not been removed. Freeing the memory leaves it valid.
  bool remove(const void* handle);
  // The domain's handle for a registered buffer that holds all of the range, or null.
  [[nodiscard]] const void* find(std::span<const std::byte> range, const MemoryDomain& domain) const;
  [[nodiscard]] bool ever_any() const { return ever_any_; }

 private:
  std::atomic<bool> ever_any_{false};  // orders nothing
};

}  // namespace tutti
