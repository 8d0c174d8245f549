#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti {

// Gathers what a thread is waiting for, and then sleeps until one of those things happens.
class Waits {
 public:
  void add(const Descriptor& descriptor, short events) { add(descriptor.get(), events); }
  void add(int fd, short events) { wanted_.push_back({fd, events, 0}); }
  void within(std::chrono::nanoseconds limit) { limit_ = std::min(limit_, limit); }

  // True if a descriptor ended it. Starts the next round afresh.
  bool sleep() {
    const timespec timeout{0, std::max(limit_, std::chrono::nanoseconds::zero()).count()};
    const int ready = ppoll(wanted_.data(), wanted_.size(), &timeout, nullptr);
    last_round_.swap(wanted_);
    wanted_.clear();
    limit_ = kLongest;
    return ready > 0;
  }

  // True if the last sleep watched the descriptor, and nothing happened to it.
  [[nodiscard]] bool quiet(const Descriptor& descriptor) const {
    const auto found = std::ranges::find(last_round_, descriptor.get(), &pollfd::fd);
    return found != last_round_.end() && found->revents == 0;
  }

 private:
  static constexpr std::chrono::nanoseconds kLongest = std::chrono::milliseconds(100);

  std::vector<pollfd> wanted_;
  std::vector<pollfd> last_round_;
  std::chrono::nanoseconds limit_ = kLongest;
};

}  // namespace tutti
