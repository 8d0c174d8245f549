#include "bench/tune/profile_file.hpp"

#include "tutti/detail/core/error.hpp"

namespace tutti::bench {

Profile with_earlier_sections(Profile fitted, const OutputFile& file) {
  if (file.is_stdout() || !std::filesystem::is_regular_file(file.path()) ||
      std::filesystem::is_empty(file.path()))
    return fitted;
  try {
    const Profile earlier = read_profile(file.path());
    for (const auto& [name, section, typical] : kProfileSections) {
      if (!(fitted.*section)) fitted.*section = earlier.*section;
    }
  } catch (const Error& error) {
    fmt::print(stderr, "# The output file is replaced whole: {}\n", error.what());
  }
  return fitted;
}

}  // namespace tutti::bench
