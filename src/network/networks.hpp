// Finds, for each pair of ranks, the best transport between hosts that proves to work.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "src/settings/settings.hpp"
#include "transport/network.hpp"

namespace tutti {

class Networks {
 public:
  // Opens those that the settings allow. Throws if none can be had.
  explicit Networks(const Settings& settings);

  // Both ends call it. Throws an Error that gives each transport's reason.
  std::unique_ptr<Link> connect(Wire& wire);

  // For the thread that issues calls. Null if no transport has a use for the buffer.
  void* register_buffer(const UserBuffer& buffer);
  // False if that is not a live handle.
  bool deregister_buffer(const void* handle) { return registrations_.erase(handle) > 0; }

 private:
  struct Choice {
    std::unique_ptr<Network> network;
    std::string why_not;
    std::once_flag warned;
    std::once_flag warned_of_buffers;
  };
  [[nodiscard]] bool is_last_resort(std::size_t row) const {
    return settings_.terms.networks >> (row + 1) == 0;
  }
  void warn(std::size_t row, std::string_view why);

  const Settings& settings_;
  std::vector<Choice> choices_;  // by row of all_networks()
  std::map<const void*, std::unique_ptr<Registration>> registrations_;
};

}  // namespace tutti
