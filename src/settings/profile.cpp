#include "src/settings/profile.hpp"

#include "tutti/detail/text/json_file.hpp"

namespace tutti {
namespace {

constexpr DocumentKind kProfile{"tutti-profile", "version", 1, "tutti tune"};

LinkCost link_cost_in(const nlohmann::json& object, const ProfileSection& section) {
  std::vector<std::string_view> keys;
  keys.reserve(kProfileCosts.size());
  for (const auto& [name, cost] : kProfileCosts) keys.emplace_back(name);
  refuse_unknown_keys(object, keys, section.name);
  LinkCost link_cost;
  for (const auto& [name, cost] : kProfileCosts) {
    const auto value = field<double>(object, name);
    if (value < 0)
      fail(tuttiInvalidArgument, "{} of {} is negative. Give a positive time, or run `tutti tune` again",
           name, section.name);
    // Release 0.1.0 wrote 0 for a cost that it could not measure.
    link_cost.*cost = value > 0 ? value : section.typical.*cost;
  }
  return link_cost;
}

Profile profile_in(const nlohmann::json& file) {
  std::vector<std::string_view> keys{"format", kProfile.version_field};
  for (const ProfileSection& section : kProfileSections) keys.emplace_back(section.name);
  refuse_unknown_keys(file, keys, "it");
  Profile profile;
  for (const ProfileSection& section : kProfileSections) {
    if (file.contains(section.name)) profile.*section.link_cost = link_cost_in(file[section.name], section);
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
  for (const auto& [section, link_cost, typical] : kProfileSections) {
    for (const auto& [name, constant] : kProfileCosts) {
      if (profile.*link_cost) file[section][name] = (*(profile.*link_cost)).*constant;
    }
  }
  return file.dump(2) + "\n";
}

}  // namespace tutti
