// Parsers for values as people type them, shared by the settings and the command. Each returns nothing for
// text that it cannot read, since only its caller knows which setting or option to name in the error.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "tutti/detail/text/names.hpp"

namespace tutti {

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

inline std::optional<bool> switch_in(std::string_view text) {
  const std::string word = plain(trimmed(text));
  if (is_one_of(word, {"1", "true", "on", "yes"})) return true;
  if (is_one_of(word, {"0", "false", "off", "no", "none"})) return false;
  return std::nullopt;
}

// Normalises a name, and strips the affixes in "ncclAllReduce", "all_reduce_perf" and "torch.float16".
inline std::string bare_name(std::string_view text) {
  std::string name = plain(trimmed(text));
  for (const std::string_view prefix : {"nccl", "tutti", "torch."}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  if (name.ends_with("perf")) name.resize(name.size() - 4);
  return name;
}

inline std::optional<Kind> collective_in(std::string_view text) {
  const std::string name = bare_name(text);
  if (name == "bcast") return Kind::broadcast;
  const auto* found = std::ranges::find(kKindNames, name, plain);
  const auto kind = static_cast<Kind>(found - kKindNames.begin());
  return is_collective(kind) ? std::optional(kind) : std::nullopt;
}

struct Quantity {
  double number;  // finite, and not negative
  std::string_view unit;
};

inline std::optional<Quantity> quantity_in(std::string_view text) {
  text = trimmed(text);
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  return Quantity{number, trimmed({rest, text.end()})};
}

// A number with no unit is seconds.
inline std::optional<double> seconds_in(std::string_view text) {
  const std::optional<Quantity> time = quantity_in(text);
  if (!time) return std::nullopt;
  const std::string unit = plain(time->unit);
  if (is_one_of(unit, {"ns", "nsec"})) return time->number / 1e9;
  if (is_one_of(unit, {"us", "usec", "µs", "μs"})) return time->number / 1e6;
  if (is_one_of(unit, {"ms", "msec"})) return time->number / 1e3;
  if (is_one_of(unit, {"", "s", "sec", "secs", "second", "seconds"})) return time->number;
  if (is_one_of(unit, {"m", "min", "mins", "minute", "minutes"})) return time->number * 60;
  if (is_one_of(unit, {"h", "hr", "hour", "hours"})) return time->number * 3600;
  return std::nullopt;
}

// Removes a leading ^, which inverts a list, and returns whether there was one.
inline bool take_inversion(std::string_view& list) {
  list = trimmed(list);
  if (!list.starts_with('^')) return false;
  list.remove_prefix(1);
  return true;
}

}  // namespace tutti
