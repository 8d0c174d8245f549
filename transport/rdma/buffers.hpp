// The buffers that the user has registered. For any thread.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "transport/rdma/verbs.hpp"

namespace tutti::rdma {

class Buffers {
 public:
  // Pins it for the likeliest device now, and for others when a link of theirs first meets it.
  std::unique_ptr<Registration> add(const UserBuffer& buffer, const Device& likeliest);
  // Null unless one registered buffer holds all of the range.
  const ibv_mr* find(const std::byte* start, std::size_t bytes, const Device& device);
  [[nodiscard]] bool ever_any() const { return ever_any_; }

 private:
  struct Entry {
    std::span<std::byte> memory;
    std::map<const Device*, std::shared_ptr<ibv_mr>> regions;  // null where pinning failed
  };
  class Listing;

  std::atomic<bool> ever_any_{false};  // orders nothing
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace tutti::rdma
