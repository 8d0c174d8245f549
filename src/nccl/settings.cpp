#include "src/nccl/settings.hpp"

#include <fstream>
#include <mutex>
#include <set>
#include <utility>

#include "src/nccl/library.hpp"
#include "src/nccl/translation.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/os/directory.hpp"
#include "tutti/detail/os/write.hpp"

namespace tutti::nccl {
namespace {

struct InEffect {
  std::mutex mutex;
  std::map<std::string, Translation::Default> defaults;
  std::set<std::string> logged;
  std::optional<Verbosity> verbosity;
};

// The state is never destroyed, since PyTorch makes calls while the process exits.
InEffect& in_effect() {
  static auto* const state = new InEffect;
  return *state;
}

std::vector<RdmaPort> active_ports() {
  std::vector<RdmaPort> active;
  for (const std::string& device : names_in("/sys/class/infiniband")) {
    const std::string ports = "/sys/class/infiniband/" + device + "/ports/";
    for (const std::string& port : names_in(ports)) {
      constexpr int kActive = 4;
      int state = 0;
      std::ifstream(ports + port + "/state") >> state;
      if (state == kActive) active.push_back({device, port});
    }
  }
  return active;
}

void log_once(InEffect& state, const std::string& line) {
  if (state.logged.insert(line).second) print_to_stderr(line.c_str());
}

void set_default(const std::string& name, const char* value) {
  const tuttiResult_t result = TUTTI_API(tuttiSetDefault)(name.c_str(), value);
  if (result != tuttiSuccess) throw Error(result, TUTTI_API(tuttiGetLastError)(nullptr));
}

}  // namespace

Overrides apply_settings() {
  const Variables variables = Variables::of_process();
  InEffect& state = in_effect();
  const std::lock_guard lock(state.mutex);
  state.verbosity = verbosity_of(variables);
  if (state.verbosity >= Verbosity::version) {
    log_once(state, fmt::format("Tutti {}.{}.{} answers as NCCL {}.{}.{}", TUTTI_MAJOR, TUTTI_MINOR,
                                TUTTI_PATCH, kVersion / 10000, kVersion / 100 % 100, kVersion % 100));
  }
  if (const std::string file(variables.text("NCCL_CONF_FILE")); !file.empty() && !std::ifstream(file))
    log_once(state, fmt::format("NCCL_CONF_FILE={} cannot be read.", file));

  const Translation translation = translate(variables, active_ports());
  for (const std::string& warning : translation.warnings) log_once(state, warning);
  for (const auto& [name, earlier] : std::exchange(state.defaults, translation.defaults)) {
    if (!state.defaults.contains(name)) set_default(name, nullptr);
  }
  for (const auto& [name, given] : state.defaults) set_default(name, given.value.c_str());
  return translation.overrides;
}

bool prints_errors() noexcept try {
  InEffect& state = in_effect();
  const std::lock_guard lock(state.mutex);
  if (!state.verbosity) state.verbosity = verbosity_of(Variables::of_process());
  return state.verbosity >= Verbosity::errors;
} catch (const std::exception&) {
  return true;
}

std::string origin_of_setting_in(std::string_view error) noexcept try {
  InEffect& state = in_effect();
  const std::lock_guard lock(state.mutex);
  for (const auto& [name, given] : state.defaults) {
    if (error.find(name) != std::string_view::npos)
      return fmt::format(" ({}={} comes from {}.)", name, given.value, given.origin);
  }
  return "";
} catch (const std::exception&) {
  return "";
}

}  // namespace tutti::nccl
