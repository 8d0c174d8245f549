// Finds the calls of a group that use the same memory, where at least one of them writes it.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "src/api/arguments.hpp"

struct tuttiComm;

namespace tutti::api {

// A call that a group holds back until its end.
struct Deferred {
  tuttiComm* handle;
  Checked call;
  // The group's end copies these from the call's communicator.
  int rank = 0;
  int ranks = 0;
};

class Overlaps {
 public:
  // Throws if the result would depend on timing. Otherwise marks the calls that must wait for the ones before
  // them, and the sends that must copy their input before any call starts.
  void resolve(std::span<Deferred> calls);

 private:
  // Bytes that a call reads or writes.
  struct Access {
    std::uintptr_t start;
    std::uintptr_t end;
    std::uint32_t call;  // its place in the group
    bool writes;
  };

  void add_accesses(const Deferred& deferred, std::uint32_t place);
  std::pmr::vector<bool> find_copies_in_place(std::span<const Deferred> calls);
  std::pmr::memory_resource* pool() { return pool_ ? &*pool_ : &pool_.emplace(); }
  void resolve_sends(std::span<Deferred> calls);

  // These are kept, so that a steady group allocates nothing.
  std::vector<Access> accesses_;
  std::optional<std::pmr::unsynchronized_pool_resource> pool_;  // made at first use, as per_thread requires
};

}  // namespace tutti::api
