#include "src/communicator/settings.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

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

void allow_transports(Terms& terms, Value value) {
  terms.allows_shm = terms.allows_cuda_ipc = false;
  for (const std::string_view item : list_items(value.text)) {
    const std::string word = plain(item);
    if (!is_one_of(word, {"cudaipc", "shm", "rdma", "tcp"}))
      value.refuse("a list of cuda_ipc, shm, rdma and tcp");
    terms.allows_shm |= word == "shm";
    terms.allows_cuda_ipc |= word == "cudaipc";
  }
  if (!terms.allows_shm && !terms.allows_cuda_ipc)
    value.refuse("a list with shm or cuda_ipc, the transports that this version has");
}

struct Variable {
  const char* name;
  void (*apply)(Settings&, Value);
};

// Applied in this order, since TUTTI_REPRODUCIBLE limits TUTTI_ALGO.
constexpr std::array<Variable, 6> kVariables = {{
    {"TUTTI_REPRODUCIBLE",
     [](Settings& to, Value value) {
       to.reproducible = to_switch(value);
       to.terms.preferences = parse_preferences(value.variable, "", to.reproducible);
     }},
    {"TUTTI_ALGO",
     [](Settings& to, Value value) {
       to.terms.preferences = parse_preferences(value.variable, value.text, to.reproducible);
     }},
    {"TUTTI_TRANSPORT", [](Settings& to, Value value) { allow_transports(to.terms, value); }},
    {"TUTTI_TIMEOUT", [](Settings& to, Value value) { to.timeout = to_timeout(value); }},
    {"TUTTI_HOSTID", [](Settings& to, Value value) { to.host_id = value.text; }},
    {"TUTTI_DEBUG",
     [](Settings& to, Value value) { to.debug = plain(value.text) == "info" || to_switch(value); }},
}};

// Files of variables leave quotes, spaces and carriage returns round a value.
std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kPadding = " \t\r\n\"'";
  text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
  return text.substr(0, text.find_last_not_of(kPadding) + 1);
}

}  // namespace

Settings settings_from_environment() {
  Settings settings;
  for (const Variable& variable : kVariables) {
    const char* raw = std::getenv(variable.name);
    const std::string_view text = trimmed(raw ? raw : "");
    if (!text.empty()) variable.apply(settings, {variable.name, text});
  }
  return settings;
}

}  // namespace tutti
