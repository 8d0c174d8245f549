// The cost model's constants as `tutti tune` has measured them, and the file that holds them.
#pragma once

#include <optional>
#include <string>

#include "algorithms/planner.hpp"

namespace tutti {

// Plain data. The fabrics have no slot size.
struct Profile {
  std::optional<Fabric> within_host;
  std::optional<Fabric> between_hosts;
  std::optional<Fabric> between_gpus{};  // of one host

  bool operator==(const Profile&) const = default;
};

// Throws tuttiInvalidArgument, naming the file and what is wrong with it.
Profile read_profile(const std::string& path);
std::string text_of(const Profile& profile);

}  // namespace tutti
