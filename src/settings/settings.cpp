#include "src/settings/settings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <mutex>

#include "src/settings/wait_timer.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti {
namespace {

struct Value {
  std::string_view variable;
  std::string_view text;

  [[noreturn]] void refuse(std::string_view expected) const {
    fail(tuttiInvalidArgument, "{} is \"{}\", but must be {}.", variable, text, expected);
  }
};

bool to_switch(Value value) {
  if (const std::optional<bool> on = switch_in(value.text)) return *on;
  value.refuse("0 or 1");
}

// TUTTI_DEBUG also takes NCCL_DEBUG's levels, which job scripts already use.
bool to_debug(Value value) {
  const std::string level = plain(value.text);
  return is_one_of(level, {"info", "trace"}) || (!is_one_of(level, {"warn", "version"}) && to_switch(value));
}

std::optional<CopyMethod> to_copy_method(Value value) {
  const std::string name = plain(value.text);
  if (name == "auto") return std::nullopt;
  const auto* const found = std::ranges::find(kCopyMethodNames, name);
  if (found == kCopyMethodNames.end())
    value.refuse(fmt::format("one of auto, {}", fmt::join(kCopyMethodNames, ", ")));
  return static_cast<CopyMethod>(found - kCopyMethodNames.begin());
}

std::optional<Seconds> to_timeout(Value value) {
  if (is_one_of(plain(value.text), {"none", "off", "never", "inf"})) return std::nullopt;
  const std::optional<double> seconds = seconds_in(value.text);
  if (!seconds || std::isinf(*seconds)) value.refuse("a time such as 30, 500ms or 10min, or 0 for no limit");
  return *seconds > 0 ? std::optional(Seconds(*seconds)) : std::nullopt;
}

Seconds to_net_timeout(Value value) {
  const std::optional<double> seconds = seconds_in(value.text);
  if (!seconds || *seconds < 1 || *seconds > 600) value.refuse("a time from 1s to 10min, such as 30 or 2min");
  return Seconds(*seconds);
}

// A user who sets TUTTI_TRACE to 0 or 1 means a switch, and not a file of that name.
std::string to_trace_file(Value value) {
  const std::optional<bool> on = switch_in(value.text);
  if (!on) return std::string(value.text);
  return *on ? "tutti-trace.json" : "";
}

// PyTorch's init_method has a scheme before a host or a file.
std::string_view without_scheme(std::string_view text, std::string_view scheme) {
  return text.substr(text.starts_with(scheme) ? scheme.size() : 0);
}

Profile to_profile(Value value) try {
  return read_profile(std::string(value.text));
} catch (const Error& error) {
  fail(error.code(), "{}: {}", value.variable, error.what());
}

int to_integer(Value value, std::string_view text, int least, int most, std::string_view expected) {
  int number = 0;
  text = trimmed(text);
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || rest != text.end() || number < least || number > most) value.refuse(expected);
  return number;
}

int within(Value value, int least, int most) {
  return to_integer(value, value.text, least, most, fmt::format("from {} to {}", least, most));
}

void allow_ports(ListenOptions& options, Value value) {
  constexpr std::string_view kExpected = "a range of ports, such as 50000-50999";
  const std::size_t dash = value.text.find_first_of("-:");
  options.first_port = to_integer(value, value.text.substr(0, dash), 1, UINT16_MAX, kExpected);
  options.last_port =
      to_integer(value, value.text.substr(dash + 1), options.first_port, UINT16_MAX, kExpected);
}

// A transport's name as `plain` spells it. NCCL's names and those in a route are accepted too.
std::string transport_in(std::string_view text) {
  std::string word = plain(text);
  if (is_one_of(word, {"socket", "sockets"})) return "tcp";
  if (is_one_of(word, {"ib", "infiniband", "roce", "verbs"})) return "rdma";
  if (is_one_of(word, {"p2p", "cudap2p"})) return "cudaipc";
  return word;
}

void allow_transports(SharedSettings& shared, Value value) {
  std::vector<std::string_view> names = {"cuda_ipc", "cuda_pinned", "shm"};
  for (const NetworkRow& row : all_networks()) names.emplace_back(row.name);
  const std::string expected = fmt::format("a list of at least one of {}", fmt::join(names, ", "));
  const std::uint32_t all = (1U << names.size()) - 1;

  std::string_view text = value.text;
  const bool inverted = take_inversion(text);
  std::string list(text);
  std::ranges::replace_if(
      list, [](char letter) { return letter == '+' || letter == ' '; }, ',');
  std::uint32_t allowed = 0;
  for (const std::string_view item : list_items(list)) {
    const auto found = std::ranges::find(names, transport_in(item), plain);
    if (found == names.end() && plain(item) != "all") value.refuse(expected);
    allowed |= found == names.end() ? all : 1U << (found - names.begin());
  }
  // cuda_ipc is allowed or excluded together with its fallback, cuda_pinned.
  if ((allowed & 1U) != 0) allowed |= 2U;
  if (inverted) allowed ^= all;
  if (allowed == 0) value.refuse(expected);
  shared.allows_cuda_ipc = (allowed & 1U) != 0;
  shared.allows_cuda_pinned = (allowed & 2U) != 0;
  shared.allows_shm = (allowed & 4U) != 0;
  shared.networks = allowed >> 3;
}

void allow_rdma_devices(NetworkOptions& options, Value value) {
  constexpr std::string_view kExpected =
      "a list of devices, each with an optional port, such as mlx5_0,mlx5_1:2";
  for (const std::string_view item : list_items(value.text)) {
    const std::size_t colon = item.find(':');
    NetworkOptions::Port& port = options.rdma_devices.emplace_back();
    port.device = trimmed(item.substr(0, colon));
    if (port.device.empty()) value.refuse(kExpected);
    if (colon != std::string_view::npos)
      port.number = to_integer(value, item.substr(colon + 1), 1, 255, kExpected);
  }
}

void tune_gpu(cuda::Tuning& tuning, Value value) {
  using cuda::Tuning;
  struct Parameter {
    std::string_view name;
    std::uint32_t Tuning::*field;
    int unit;
    int most;
  };
  constexpr auto kParameters = std::to_array<Parameter>({{"blocks", &Tuning::blocks, 1, 64},
                                                         {"threads", &Tuning::threads, 32, 512},
                                                         {"teams", &Tuning::teams, 1, 4},
                                                         {"slot", &Tuning::slot_bytes, 1024, 1 << 20},
                                                         {"ll", &Tuning::ll_bytes, 64, 1 << 16},
                                                         {"tile", &Tuning::tile_bytes, 64, 1 << 20},
                                                         {"legacy_ipc", &Tuning::legacy_ipc, 1, 1}});
  for (const std::string_view item : list_items(value.text)) {
    const std::size_t equals = item.find('=');
    const auto* found = std::ranges::find(kParameters, plain(item.substr(0, equals)),
                                          [](const Parameter& each) { return plain(each.name); });
    if (found == kParameters.end())
      value.refuse(
          "a list such as blocks=16,slot=32768, of blocks, threads, teams, slot, ll, tile and legacy_ipc");
    const std::string expected = fmt::format("a list in which {} is from {} to {}, in steps of {}",
                                             found->name, found->unit, found->most, found->unit);
    const int number = to_integer(value, item.substr(equals + 1), found->unit, found->most, expected);
    if (number % found->unit != 0) value.refuse(expected);
    tuning.*found->field = number;
  }
}

// The error must not show the value.
void take_secret(RendezvousOptions& options, Value value) {
  constexpr std::size_t kShortest = 32;
  if (value.text.size() < kShortest) {
    fail(tuttiInvalidArgument,
         "{} has {} characters, but needs at least {}. `openssl rand -hex 16` makes one.", value.variable,
         value.text.size(), kShortest);
  }
  options.secret = value.text;
}

void take_root(RendezvousOptions& options, Value value) {
  constexpr std::string_view kExpected =
      "a host with an optional port, such as node1, 10.0.0.1:29400 or [fd00::1]:29400";
  // CMake, Spack and environment modules use the same name for the folder that Tutti is installed in.
  if (value.text.starts_with('/')) return;
  std::string_view host = without_scheme(value.text, "tcp://");
  const std::size_t colon = host.rfind(':');
  // A bare IPv6 address has several colons and no port.
  if (colon != std::string_view::npos && (host.find(':') == colon || host[colon - 1] == ']')) {
    options.root_port = to_integer(value, host.substr(colon + 1), 1, UINT16_MAX, kExpected);
    host = trimmed(host.substr(0, colon));
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host.find_first_of(" /[],") != std::string_view::npos) value.refuse(kExpected);
  options.root_host = host;
}

struct Variable {
  const char* name;
  void (*apply)(Settings&, Value);
  bool must_agree = false;
};

// The settings are applied in this order, since TUTTI_REPRODUCIBLE limits TUTTI_ALGO.
constexpr auto kVariables = std::to_array<Variable>({
    {"TUTTI_REPRODUCIBLE",
     [](Settings& to, Value value) {
       to.reproducible = to_switch(value);
       to.shared.preferences = parse_preferences(value.variable, "", to.reproducible);
     },
     true},
    {"TUTTI_ALGO",
     [](Settings& to, Value value) {
       to.shared.preferences = parse_preferences(value.variable, value.text, to.reproducible);
     },
     true},
    {"TUTTI_TRANSPORT", [](Settings& to, Value value) { allow_transports(to.shared, value); }, true},
    {"TUTTI_PROFILE", [](Settings& to, Value value) { to.shared.profile = to_profile(value); }, true},
    {"TUTTI_GPU_TUNING", [](Settings& to, Value value) { tune_gpu(to.shared.gpu_tuning, value); }, true},
    {"TUTTI_COPY", [](Settings& to, Value value) { to.forced_copy = to_copy_method(value); }},
    {"TUTTI_TIMEOUT", [](Settings& to, Value value) { to.timeout = to_timeout(value); }},
    {"TUTTI_NET_TIMEOUT", [](Settings& to, Value value) { to.network.timeout = to_net_timeout(value); }},
    {"TUTTI_GRAPH_MIXING", [](Settings& to, Value value) { to.graph_mixing = to_switch(value); }},
    {"TUTTI_SOCKET_IFNAME", [](Settings& to, Value value) { to.listening.interfaces = value.text; }},
    {"TUTTI_PORT_RANGE", [](Settings& to, Value value) { allow_ports(to.listening, value); }},
    {"TUTTI_SOCKETS",
     [](Settings& to, Value value) { to.network.sockets = within(value, 1, NetworkOptions::kMostSockets); }},
    {"TUTTI_RDMA_DEVICE", [](Settings& to, Value value) { allow_rdma_devices(to.network, value); }},
    {"TUTTI_RDMA_GID", [](Settings& to, Value value) { to.network.rdma_gid = within(value, 0, 255); }},
    {"TUTTI_RDMA_TC",
     [](Settings& to, Value value) { to.network.rdma_traffic_class = within(value, 0, 255); }},
    {"TUTTI_RDMA_SL",
     [](Settings& to, Value value) { to.network.rdma_service_level = within(value, 0, 15); }},
    {"TUTTI_RDMA_PKEY",
     [](Settings& to, Value value) { to.network.rdma_partition = within(value, 0, UINT16_MAX); }},
    {"TUTTI_ID_FILE",
     [](Settings& to, Value value) { to.rendezvous.id_file = without_scheme(value.text, "file://"); }},
    {"TUTTI_SECRET", [](Settings& to, Value value) { take_secret(to.rendezvous, value); }},
    {"TUTTI_ROOT", [](Settings& to, Value value) { take_root(to.rendezvous, value); }},
    {"TUTTI_HOSTID", [](Settings& to, Value value) { to.host_id = value.text; }},
    {"TUTTI_TRACE", [](Settings& to, Value value) { to.trace = to_trace_file(value); }},
    {"TUTTI_REPLACE_GLOO",
     [](Settings&, Value value) { to_switch(value); }},  // the Python package acts on it
    {"TUTTI_DEBUG", [](Settings& to, Value value) { to.debug = to_debug(value); }},
});

// Warns of variables that nearly name a setting, such as TUTTI_ALGORITHM or tutti_host_id. They cannot be
// errors, since another program may define such a name.
void warn_of_near_misses() {
  for (char** entry = environ; entry && *entry; ++entry) {
    if (strncasecmp(*entry, "tutti", 5) != 0) continue;
    const std::string_view assignment = *entry;
    const std::string_view name = assignment.substr(0, assignment.find('='));
    const std::string spelling = plain(name);
    const auto* meant = std::ranges::find_if(
        kVariables, [&](const Variable& variable) { return spelling.starts_with(plain(variable.name)); });
    if (meant != kVariables.end() && name != meant->name && !spelling.starts_with("tuttiroot"))
      log({}, fmt::format("{} is ignored. The setting is called {}.", name, meant->name));
  }
}

std::mutex defaults_mutex;

// The values from tuttiSetDefault. They are never destroyed, since an exit handler may call init.
auto& defaults() {
  static auto* const values = new std::array<std::string, kVariables.size()>;
  return *values;
}

}  // namespace

void set_default(std::string_view name, const char* value) {
  const auto* variable = std::ranges::find(kVariables, name, &Variable::name);
  if (variable == kVariables.end()) fail(tuttiInvalidArgument, "name is \"{}\", which is no setting.", name);
  const std::lock_guard lock(defaults_mutex);
  defaults().at(variable - kVariables.begin()) = value ? value : "";
}

Settings settings_from_environment() {
  Settings settings;
  const std::lock_guard lock(defaults_mutex);
  if (static bool looked = false; !std::exchange(looked, true)) warn_of_near_misses();
  for (const Variable& variable : kVariables) {
    const char* raw = std::getenv(variable.name);
    std::string_view text = trimmed(raw ? raw : "");
    if (text.empty()) text = trimmed(defaults().at(&variable - kVariables.data()));
    if (text.empty() || plain(text) == "auto") continue;
    variable.apply(settings, {variable.name, text});
    if (variable.must_agree) settings.shared_as_given[variable.name] = text;
  }
  return settings;
}

}  // namespace tutti
