#include "transport/shm/segment.hpp"

#include <sys/stat.h>

#include <map>
#include <mutex>
#include <utility>

namespace tutti::shm {

struct Segment::Views {
  std::mutex mutex;
  std::map<std::size_t, std::weak_ptr<std::byte>> by_offset;
};

Segment::Segment(Descriptor memory) : memory_(std::move(memory)) {
  struct stat file {};
  checked(fstat(memory_.get(), &file), "identify shared memory");
  static std::mutex mutex;
  static auto& open = *new std::map<ino_t, std::weak_ptr<Views>>;
  const std::lock_guard lock(mutex);
  std::erase_if(open, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Views>& known = open[file.st_ino];
  views_ = known.lock();
  if (!views_) known = views_ = std::make_shared<Views>();
}

std::shared_ptr<std::byte> Segment::view(std::size_t offset, std::size_t bytes) const {
  const std::lock_guard lock(views_->mutex);
  std::weak_ptr<std::byte>& known = views_->by_offset[offset];
  std::shared_ptr<std::byte> view = known.lock();
  if (!view) known = view = map_shared(memory_, offset, bytes);
  return view;
}

}  // namespace tutti::shm
