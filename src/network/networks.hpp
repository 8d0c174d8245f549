// Finds, for each pair of ranks, the best transport between hosts that proves to work.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "src/communicator/settings.hpp"
#include "transport/network.hpp"

namespace tutti {

class Networks {
 public:
  // Opens those that the settings allow. Throws if none can be had.
  explicit Networks(const Settings& settings);

  // Both ends call it. Throws an Error that gives each transport's reason.
  std::unique_ptr<Link> connect(Wire& wire);

 private:
  struct Choice {
    std::unique_ptr<Network> network;
    std::string why_not;
    std::once_flag warned;
  };
  void warn(std::size_t row, std::string_view why);

  const Settings& settings_;
  std::vector<Choice> choices_;  // by row of all_networks()
};

}  // namespace tutti
