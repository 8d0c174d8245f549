#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "tutti/detail/os/descriptor.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

// Gathers what a thread is waiting for, and then sleeps until one of those things happens.
class Waits {
 public:
  void add(const Descriptor& descriptor, short events) { add(descriptor.get(), events); }
  void add(int fd, short events) { wanted_.push_back({fd, events, 0}); }
  void within(Seconds limit) { limit_ = std::min(limit_, limit); }

  // Returns true if a descriptor ended the sleep. The next round starts with nothing added.
  bool sleep() {
    const timespec timeout{0, static_cast<long>(std::max(limit_.count(), 0.0) * 1e9)};
    const int ready = ppoll(wanted_.data(), wanted_.size(), &timeout, nullptr);
    last_round_.swap(wanted_);
    std::ranges::sort(last_round_, {}, [](const pollfd& each) { return std::pair(each.fd, -each.revents); });
    wanted_.clear();
    limit_ = timeouts::kTick;
    return ready > 0;
  }

  // True if the last sleep watched the descriptor, and nothing happened to it.
  [[nodiscard]] bool quiet(const Descriptor& descriptor) const {
    const auto found = std::ranges::lower_bound(last_round_, descriptor.get(), {}, &pollfd::fd);
    return found != last_round_.end() && found->fd == descriptor.get() && found->revents == 0;
  }

 private:
  std::vector<pollfd> wanted_;
  std::vector<pollfd> last_round_;
  Seconds limit_ = timeouts::kTick;
};

}  // namespace tutti
