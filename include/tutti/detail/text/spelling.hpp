// Finds the name that a misspelt word stands for.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "tutti/detail/text/names.hpp"

namespace tutti {

// The fewest letters to insert, delete or replace.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// The nearest of the names, if it is at most two edits away. Case and separators are ignored.
inline std::optional<std::string_view> likely_meant(std::string_view word,
                                                    std::span<const std::string_view> names) {
  const auto distance = [&](std::string_view name) { return edit_distance(plain(word), plain(name)); };
  const std::string_view nearest = std::ranges::min(names, {}, distance);
  return distance(nearest) <= 2 ? std::optional(nearest) : std::nullopt;
}

}  // namespace tutti
