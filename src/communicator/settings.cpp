#include "src/communicator/settings.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <mutex>

#include "tutti/error.hpp"
#include "tutti/names.hpp"

namespace tutti {
namespace {

struct Value {
  std::string_view variable;
  std::string_view text;

  [[noreturn]] void refuse(std::string_view expected) const {
    fail(tuttiInvalidArgument, "{} is \"{}\", but must be {}.", variable, text, expected);
  }
};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool to_switch(Value value) {
  const std::string word = plain(value.text);
  if (is_one_of(word, {"1", "true", "on", "yes"})) return true;
  if (!is_one_of(word, {"0", "false", "off", "no"})) value.refuse("0 or 1");
  return false;
}

std::optional<Seconds> to_timeout(Value value) {
  double seconds = 0;
  const char* end = value.text.data() + value.text.size();
  const auto [rest, error] = std::from_chars(value.text.data(), end, seconds);
  if (error != std::errc() || !is_one_of(plain({rest, end}), {"", "s"}) || !std::isfinite(seconds) ||
      seconds < 0) {
    value.refuse("a number of seconds, or 0 for no limit");
  }
  return seconds > 0 ? std::optional(Seconds(seconds)) : std::nullopt;
}

int to_integer(Value value, std::string_view text, int least, int most, std::string_view expected) {
  int number = 0;
  text = trimmed(text);
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || rest != text.end() || number < least || number > most) value.refuse(expected);
  return number;
}

void allow_ports(ListenOptions& options, Value value) {
  constexpr std::string_view kExpected = "a range of ports, such as 50000-50999";
  const std::size_t dash = value.text.find_first_of("-:");
  options.first_port = to_integer(value, value.text.substr(0, dash), 1, UINT16_MAX, kExpected);
  options.last_port =
      to_integer(value, value.text.substr(dash + 1), options.first_port, UINT16_MAX, kExpected);
}

void allow_transports(Terms& terms, Value value) {
  const Terms none{terms.preferences, 0, false, false, terms.profile};
  terms = none;
  for (const std::string_view item : list_items(value.text)) {
    const std::string word = plain(item);
    const auto row = std::ranges::find(all_networks(), word, &NetworkRow::name);
    if (row != all_networks().end()) {
      terms.networks |= 1U << (row - all_networks().begin());
    } else if (is_one_of(word, {"shm", "cudaipc"})) {
      (word == "shm" ? terms.allows_shm : terms.allows_cuda_ipc) = true;
    } else {
      terms = none;
      break;
    }
  }
  if (terms == none) value.refuse("a list of cuda_ipc, shm, rdma and tcp");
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

// The error must not show the value.
void take_secret(MeetingOptions& options, Value value) {
  constexpr std::size_t kShortest = 32;
  if (value.text.size() < kShortest) {
    fail(tuttiInvalidArgument,
         "{} has {} characters, but needs at least {}. `openssl rand -hex 16` makes one.", value.variable,
         value.text.size(), kShortest);
  }
  options.secret = value.text;
}

void take_root(MeetingOptions& options, Value value) {
  constexpr std::string_view kExpected =
      "a host with an optional port, such as node1, 10.0.0.1:29400 or [fd00::1]:29400";
  std::string_view host = value.text;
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

// Applied in this order, since TUTTI_REPRODUCIBLE limits TUTTI_ALGO.
constexpr auto kVariables = std::to_array<Variable>({
    {"TUTTI_REPRODUCIBLE",
     [](Settings& to, Value value) {
       to.reproducible = to_switch(value);
       to.terms.preferences = parse_preferences(value.variable, "", to.reproducible);
     },
     true},
    {"TUTTI_ALGO",
     [](Settings& to, Value value) {
       to.terms.preferences = parse_preferences(value.variable, value.text, to.reproducible);
     },
     true},
    {"TUTTI_TRANSPORT", [](Settings& to, Value value) { allow_transports(to.terms, value); }, true},
    {"TUTTI_PROFILE",
     [](Settings& to, Value value) { to.terms.profile = read_profile(std::string(value.text)); }, true},
    {"TUTTI_TIMEOUT", [](Settings& to, Value value) { to.timeout = to_timeout(value); }},
    {"TUTTI_SOCKET_IFNAME", [](Settings& to, Value value) { to.listening.interfaces = value.text; }},
    {"TUTTI_PORT_RANGE", [](Settings& to, Value value) { allow_ports(to.listening, value); }},
    {"TUTTI_SOCKETS",
     [](Settings& to, Value value) {
       constexpr int kMost = NetworkOptions::kMostSockets;
       to.network.sockets = to_integer(value, value.text, 1, kMost, fmt::format("from 1 to {}", kMost));
     }},
    {"TUTTI_RDMA_DEVICE", [](Settings& to, Value value) { allow_rdma_devices(to.network, value); }},
    {"TUTTI_RDMA_GID",
     [](Settings& to, Value value) {
       to.network.rdma_gid = to_integer(value, value.text, 0, 255, "an index from 0 to 255");
     }},
    {"TUTTI_ID_FILE", [](Settings& to, Value value) { to.meeting.id_file = value.text; }},
    {"TUTTI_SECRET", [](Settings& to, Value value) { take_secret(to.meeting, value); }},
    {"TUTTI_ROOT", [](Settings& to, Value value) { take_root(to.meeting, value); }},
    {"TUTTI_HOSTID", [](Settings& to, Value value) { to.host_id = value.text; }},
    {"TUTTI_TRACE", [](Settings& to, Value value) { to.trace = value.text; }},
    {"TUTTI_DEBUG",
     [](Settings& to, Value value) { to.debug = plain(value.text) == "info" || to_switch(value); }},
});

std::mutex defaults_mutex;
std::array<std::string, kVariables.size()> defaults;

}  // namespace

void set_default(std::string_view name, const char* value) {
  const auto* variable = std::ranges::find(kVariables, name, &Variable::name);
  if (variable == kVariables.end()) fail(tuttiInvalidArgument, "name is \"{}\", which is no setting.", name);
  const std::lock_guard lock(defaults_mutex);
  defaults.at(variable - kVariables.begin()) = value ? value : "";
}

Settings settings_from_environment() {
  Settings settings;
  const std::lock_guard lock(defaults_mutex);
  for (const Variable& variable : kVariables) {
    const char* raw = std::getenv(variable.name);
    std::string_view text = trimmed(raw ? raw : "");
    if (text.empty()) text = trimmed(defaults.at(&variable - kVariables.data()));
    if (text.empty()) continue;
    variable.apply(settings, {variable.name, text});
    if (variable.must_agree) settings.terms_as_given[variable.name] = text;
  }
  return settings;
}

}  // namespace tutti
