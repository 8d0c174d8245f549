// Finds, for each pair of ranks, the best transport between hosts that proves to work.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "src/settings/settings.hpp"
#include "transport/network.hpp"

namespace tutti {

class TransportSelector {
 public:
  // Opens the transports that the settings allow. Throws if none is available.
  explicit TransportSelector(const Settings& settings);
  ~TransportSelector();

  // Both ends of a link call this. Throws an Error that gives each transport's reason.
  std::unique_ptr<Link> connect(SetupSocket& setup);

  // These three are for any thread. The handle is null if no transport has a use for the buffer, and
  // otherwise differs from every other that the process has had.
  void* register_buffer(const UserBuffer& buffer);
  // False unless the handle was made here, and has not been deregistered.
  bool deregister_buffer(const void* handle);
  // Ends every communicator's registrations that overlap the memory. Their handles can still be deregistered.
  static void end_registrations_in(std::span<const std::byte> memory);

 private:
  struct Choice {
    NetworkOptions options;
    std::unique_ptr<Network> network;
    std::string why_not;
    std::once_flag warned;
    std::once_flag warned_of_buffers;
  };
  struct Registered {
    std::span<const std::byte> memory;
    std::unique_ptr<Registration> registration;
  };
  [[nodiscard]] bool is_last_resort(std::size_t row) const {
    return settings_.shared.networks >> (row + 1) == 0;
  }
  void warn(std::size_t row, std::string_view why);

  const Settings& settings_;
  std::vector<Choice> choices_;  // by row of all_networks()
  // By handle. The lock of the process's list of TransportSelector guards these two.
  std::map<const void*, Registered> registrations_;
  std::set<const void*> ended_;
};

}  // namespace tutti
