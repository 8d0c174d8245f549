// Finds, for each pair of ranks, the best transport between hosts that proves to work.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "src/settings/settings.hpp"
#include "transport/network.hpp"

namespace tutti {

class TransportSelector {
 public:
  // Opens the transports that the settings allow. Throws if none is available.
  explicit TransportSelector(const Settings& settings);

  // Both ends of a link call this. Throws an Error that gives each transport's reason.
  std::unique_ptr<Link> connect(SetupSocket& setup);

  // These two are as Network's, for the first transport that has a use for the buffer. Any thread may call
  // them.
  void* register_buffer(const UserBuffer& buffer);
  bool deregister_buffer(const void* handle);

 private:
  struct Choice {
    NetworkOptions options;
    std::unique_ptr<Network> network;
    std::string why_not;
    std::once_flag warned;
    std::once_flag warned_of_buffers;
  };
  [[nodiscard]] bool is_last_resort(std::size_t row) const {
    return settings_.shared.networks >> (row + 1) == 0;
  }
  void warn(std::size_t row, std::string_view why);

  const Settings& settings_;
  std::vector<Choice> choices_;  // by row of all_networks()
};

}  // namespace tutti
