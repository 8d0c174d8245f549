// The input is the environment, a variable a line. words.dict has the names.
#include "src/settings/settings.hpp"

#include <sstream>

#include "tests/security/fuzz/targets.hpp"

// So that no file is opened because an input names it.
tutti::Profile tutti::read_profile(const std::string&) { return {}; }

namespace tutti::fuzz {

void settings(std::string_view input) {
  std::vector<std::string> lines;
  std::istringstream text{std::string(input)};
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  std::vector<char*> environment(lines.size() + 1);
  std::ranges::transform(lines, environment.begin(), [](std::string& line) { return line.data(); });

  char** const before = std::exchange(environ, environment.data());
  try {
    const Settings read = settings_from_environment();
    const int sockets = read.network.sockets.value_or(1);
    require(sockets >= 1 && sockets <= 16, "sockets are from 1 to 16");
    require(read.listening.first_port <= read.listening.last_port, "a range of ports ascends");
    require(!read.timeout || read.timeout->count() > 0, "a timeout is positive");
    require(read.shared.networks != 0 || read.shared.allows_shm || read.shared.allows_cuda_links(),
            "some transport is allowed");
    picks(read.listening.interfaces, "eth0");
  } catch (const Error& error) {
    require(error.code() == tuttiInvalidArgument && std::string_view(error.what()).starts_with("TUTTI_"),
            "an error names its variable");
  }
  environ = before;
}

}  // namespace tutti::fuzz
