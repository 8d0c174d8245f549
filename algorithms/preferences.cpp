// Reads the setting that overrides the choice of algorithm.
#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "algorithms/planner.hpp"
#include "tutti/error.hpp"
#include "tutti/names.hpp"

namespace tutti {
namespace {

using Rows = std::uint64_t;  // one bit for each row of all_algorithms()
constexpr Rows kAllRows = ~Rows{0};

template <typename Test>
Rows rows_where(Test test) {
  Rows rows = 0;
  Rows bit = 1;
  for (const Algorithm& algorithm : all_algorithms()) {
    if (test(algorithm)) rows |= bit;
    bit <<= 1;
  }
  return rows;
}

Rows rows_of(Kind collective) {
  return rows_where([&](const Algorithm& row) { return row.collective == collective; });
}

Rows rows_named(std::string_view name) {
  const std::string wanted = plain(name);
  return rows_where([&](const Algorithm& row) {
    return wanted == "auto" || wanted == plain(row.family) || wanted == plain(row.name);
  });
}

std::string names_of(Rows rows) {
  std::vector<std::string_view> names{"auto"};
  for (const Algorithm& algorithm : all_algorithms()) {
    for (const std::string_view name : {algorithm.family, algorithm.name}) {
      if ((rows & 1) != 0 && std::ranges::count(names, name) == 0) names.push_back(name);
    }
    rows >>= 1;
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

Kind collective_named(std::string_view setting, std::string_view name) {
  const auto known = std::span(kKindNames).first<kCollectives>();
  const auto found = std::ranges::find(known, plain(name), plain);
  if (found == known.end()) {
    fail(tuttiInvalidArgument, "{}: \"{}\" is not a collective. Use one of: {}.", setting, name,
         fmt::format("{}", fmt::join(known, ", ")));
  }
  return static_cast<Kind>(found - known.begin());
}

}  // namespace

Preferences parse_preferences(std::string_view setting, std::string_view text, bool reproducible) {
  Rows general = 0;
  Rows particular = 0;
  for (const std::string_view item : list_items(text)) {
    const std::size_t colon = item.find_first_of(":=");
    if (colon == std::string_view::npos) {
      if (rows_named(item) == 0) {
        fail(tuttiInvalidArgument,
             "{}: \"{}\" is not an algorithm. Use one of: {}; for one collective, write all_reduce:tree.",
             setting, item, names_of(kAllRows));
      }
      general |= rows_named(item);
      continue;
    }
    const Kind collective = collective_named(setting, item.substr(0, colon));
    const std::string_view name = item.substr(colon + 1);
    const Rows named = rows_named(name) & rows_of(collective);
    if (named == 0) {
      fail(tuttiInvalidArgument, "{}: \"{}\" is not an algorithm for {}. Use one of: {}.", setting, name,
           name_of(collective), names_of(rows_of(collective)));
    }
    particular |= named;
  }

  const Rows folding_once = rows_where([](const Algorithm& row) { return row.folds_once; });
  Preferences preferences;
  for (int index = 0; index < kCollectives; ++index) {
    const auto collective = static_cast<Kind>(index);
    const Rows own = rows_of(collective);
    Rows allowed = own & particular;
    if (allowed == 0) allowed = own & general;
    if (allowed == 0) allowed = own;
    if (reproducible && reduces(collective)) allowed &= folding_once;
    if (allowed == 0) {
      fail(tuttiInvalidArgument,
           "{}: \"{}\" makes {} round at every hop, which TUTTI_REPRODUCIBLE forbids. Unset that, or give {} "
           "one of: {}.",
           setting, text, name_of(collective), name_of(collective), names_of(own & folding_once));
    }
    preferences.excluded |= own & ~allowed;
  }
  return preferences;
}

}  // namespace tutti
