#include "src/communicator/profile.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "tutti/error.hpp"

namespace tutti {
namespace {

constexpr const char* kProfileFormat = "tutti-profile";
constexpr int kProfileVersion = 1;

constexpr std::array kSections = {std::pair{"within_host", &Profile::within_host},
                                  std::pair{"between_hosts", &Profile::between_hosts}};
constexpr std::array kConstants = {std::pair{"hop_ns", &Fabric::hop_ns},
                                   std::pair{"message_ns", &Fabric::message_ns},
                                   std::pair{"byte_ns", &Fabric::byte_ns}};

Profile profile_in(const nlohmann::json& file) {
  if (!file.is_object() || file.value("format", "") != kProfileFormat)
    throw std::runtime_error("`tutti tune` did not write it");
  if (const int version = file.at("version"); version != kProfileVersion)
    throw std::runtime_error(fmt::format("it has version {}, which needs a newer Tutti", version));
  Profile profile;
  for (const auto& [section, fabric] : kSections) {
    if (!file.contains(section)) continue;
    (profile.*fabric).emplace();
    for (const auto& [name, constant] : kConstants) {
      const double value = (*(profile.*fabric)).*constant = file[section].at(name);
      if (value < 0) throw std::runtime_error(fmt::format("{} of {} is negative", name, section));
    }
  }
  return profile;
}

}  // namespace

Profile read_profile(const std::string& path) try {
  std::ifstream file(path);
  if (!file) throw std::system_error(errno, std::generic_category());
  return profile_in(nlohmann::json::parse(file));
} catch (const std::exception& error) {
  fail(tuttiInvalidArgument, "cannot use the profile \"{}\" (TUTTI_PROFILE): {}.", path, error.what());
}

std::string text_of(const Profile& profile) {
  nlohmann::json file = {{"format", kProfileFormat}, {"version", kProfileVersion}};
  for (const auto& [section, fabric] : kSections) {
    for (const auto& [name, constant] : kConstants) {
      if (profile.*fabric) file[section][name] = (*(profile.*fabric)).*constant;
    }
  }
  return file.dump(2) + "\n";
}

}  // namespace tutti
