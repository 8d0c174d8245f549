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
  std::optional<LinkCost> within_host;
  std::optional<LinkCost> between_hosts;
  std::optional<LinkCost> between_gpus{};  // of one host

  bool operator==(const Profile&) const = default;
};

struct ProfileSection {
  const char* name;
  std::optional<LinkCost> Profile::*link_cost;
  LinkCost typical;  // stands in for a cost that was not measured
};

inline constexpr ProfileSection kWithinHostSection{"within_host", &Profile::within_host, kSharedMemory};
inline constexpr ProfileSection kBetweenHostsSection{"between_hosts", &Profile::between_hosts, kBetweenHosts};
inline constexpr ProfileSection kBetweenGpusSection{"between_gpus", &Profile::between_gpus, kNvLink};
inline constexpr std::array kProfileSections = {kWithinHostSection, kBetweenHostsSection,
                                                kBetweenGpusSection};

inline constexpr std::array kProfileCosts = {std::pair{"hop_ns", &LinkCost::hop_ns},
                                             std::pair{"message_ns", &LinkCost::message_ns},
                                             std::pair{"byte_ns", &LinkCost::byte_ns}};

// Every cost that it gives is positive. Throws tuttiInvalidArgument, naming the file and what is wrong with
// it.
Profile read_profile(const std::string& path);
std::string text_of(const Profile& profile);

}  // namespace tutti
