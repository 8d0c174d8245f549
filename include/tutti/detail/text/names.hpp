// How collectives, data types and operators are spelled in settings, options and messages.
#pragma once

#include <array>
#include <cctype>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/detail/core/call.hpp"

namespace tutti {

inline constexpr std::array<std::string_view, kCollectives + 2> kKindNames = {
    "broadcast",  "scatter",        "gather",     "reduce", "all_gather",
    "all_reduce", "reduce_scatter", "all_to_all", "send",   "recv"};
inline constexpr std::array<std::string_view, kDataTypes> kTypeNames = {
    "int8",    "uint8",   "int32",   "uint32",   "int64",      "uint64",
    "float16", "float32", "float64", "bfloat16", "float8e4m3", "float8e5m2"};
inline constexpr std::array<std::string_view, 10> kOperatorNames = {
    "sum", "prod", "max", "min", "avg", "premul_sum", "bit_and", "bit_or", "bit_xor", "barrier"};

constexpr std::string_view name_of(Kind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }
constexpr std::string_view name_of(DataType type) { return kTypeNames.at(static_cast<std::size_t>(type)); }
constexpr std::string_view name_of(Operator op) { return kOperatorNames.at(static_cast<std::size_t>(op)); }

// Drops case, spaces, hyphens and underscores, so that "All-Reduce" and "allreduce" compare equal.
inline std::string plain(std::string_view text) {
  std::string kept;
  for (const unsigned char letter : text) {
    if (std::isspace(letter) == 0 && letter != '-' && letter != '_')
      kept += static_cast<char>(std::tolower(letter));
  }
  return kept;
}

// Strips the quotes, spaces and carriage returns that files of environment variables leave round a value.
inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kPadding = " \t\r\n\"'";
  text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
  return text.substr(0, text.find_last_not_of(kPadding) + 1);
}

// The items of a list separated by commas or semicolons, without the blank ones.
inline std::vector<std::string_view> list_items(std::string_view text) {
  std::vector<std::string_view> items;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find_first_of(",;"));
    if (item.find_first_not_of(" \t\r\n") != std::string_view::npos) items.push_back(item);
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
  return items;
}

}  // namespace tutti
