#include "transport/rdma/buffers.hpp"

namespace tutti::rdma {

class Buffers::Listing final : public Registration {
 public:
  Listing(Buffers& owner, Entry entry) : owner_(owner) {
    const std::lock_guard lock(owner_.mutex_);
    entry_ = owner_.entries_.insert(owner_.entries_.begin(), std::move(entry));
  }
  ~Listing() override {
    const std::lock_guard lock(owner_.mutex_);
    owner_.entries_.erase(entry_);
  }

 private:
  Buffers& owner_;
  std::list<Entry>::iterator entry_;
};

std::unique_ptr<Registration> Buffers::add(const UserBuffer& buffer, const Device& likeliest) {
  ever_any_ = true;
  if (buffer.on_gpu) return nullptr;
  Entry entry{buffer.memory, {}};
  entry.regions[&likeliest] = likeliest.pin(buffer.memory, IBV_ACCESS_REMOTE_READ);
  return std::make_unique<Listing>(*this, std::move(entry));
}

const ibv_mr* Buffers::find(const std::byte* start, std::size_t bytes, const Device& device) {
  const std::lock_guard lock(mutex_);
  for (auto& [memory, regions] : entries_) {
    if (start < memory.data() || start + bytes > memory.data() + memory.size()) continue;
    const auto [region, is_new] = regions.try_emplace(&device);
    try {
      if (is_new) region->second = device.pin(memory, IBV_ACCESS_REMOTE_READ);
    } catch (const Error&) {
      continue;  // it is copied, like any other memory
    }
    if (region->second) return region->second.get();
  }
  return nullptr;
}

}  // namespace tutti::rdma
