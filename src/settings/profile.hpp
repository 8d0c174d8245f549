// The cost model's constants as `tutti tune` has measured them, and the file that holds them.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "algorithms/planner.hpp"

namespace tutti {

// Plain data. The fabrics have no slot size.
struct Profile {
  std::optional<Fabric> within_host;
  std::optional<Fabric> between_hosts;
  std::optional<Fabric> between_gpus{};  // of one host

  bool operator==(const Profile&) const = default;
};

inline constexpr std::array kProfileSections = {std::pair{"within_host", &Profile::within_host},
                                                std::pair{"between_hosts", &Profile::between_hosts},
                                                std::pair{"between_gpus", &Profile::between_gpus}};

// Throws tuttiInvalidArgument, naming the file and what is wrong with it.
Profile read_profile(const std::string& path);
std::string text_of(const Profile& profile);

}  // namespace tutti
