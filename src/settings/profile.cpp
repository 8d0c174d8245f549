#include "src/settings/profile.hpp"

#include "tutti/document.hpp"

namespace tutti {
namespace {

constexpr DocumentKind kProfile{"tutti-profile", "version", 1, "tutti tune"};

constexpr std::array kConstants = {std::pair{"hop_ns", &Fabric::hop_ns},
                                   std::pair{"message_ns", &Fabric::message_ns},
                                   std::pair{"byte_ns", &Fabric::byte_ns}};

Profile profile_in(const nlohmann::json& file) {
  Profile profile;
  for (const auto& [section, fabric] : kProfileSections) {
    if (!file.contains(section)) continue;
    (profile.*fabric).emplace();
    for (const auto& [name, constant] : kConstants) {
      const double value = (*(profile.*fabric)).*constant = field<double>(file[section], name);
      if (value < 0) fail(tuttiInvalidArgument, "{} of {} is negative", name, section);
    }
  }
  if (profile == Profile{})
    fail(tuttiInvalidArgument, "it has neither within_host nor between_hosts nor between_gpus");
  return profile;
}

}  // namespace

Profile read_profile(const std::string& path) try {
  std::ifstream file = opened(path);
  return profile_in(document_in(file, kProfile));
} catch (const std::exception& error) {
  fail(tuttiInvalidArgument, "cannot use the profile \"{}\": {}.", path, error.what());
}

std::string text_of(const Profile& profile) {
  nlohmann::json file = {{"format", kProfile.format}, {kProfile.version_field, kProfile.version}};
  for (const auto& [section, fabric] : kProfileSections) {
    for (const auto& [name, constant] : kConstants) {
      if (profile.*fabric) file[section][name] = (*(profile.*fabric)).*constant;
    }
  }
  return file.dump(2) + "\n";
}

}  // namespace tutti
