#pragma once

#include <string>
#include <string_view>

namespace tutti::bench {

inline std::string csv_text(std::string_view text) {
  // A spreadsheet takes text that starts with one of these for a formula, quoted or not.
  std::string field = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

}  // namespace tutti::bench
