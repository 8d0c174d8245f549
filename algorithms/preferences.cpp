// Reads the setting that overrides the choice of algorithm.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "algorithms/planner.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/parse.hpp"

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
  const std::string wanted = plain(trimmed(name));
  return rows_where([&](const Algorithm& row) {
    return is_one_of(wanted, {"auto", "all", plain(row.family), plain(row.name)});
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
  if (const std::optional<Kind> collective = collective_in(name)) return *collective;
  fail(tuttiInvalidArgument, "{}: \"{}\" is not a collective. Use one of: {}.", setting, name,
       fmt::format("{}", fmt::join(std::span(kKindNames).first<kCollectives>(), ", ")));
}

struct Listed {
  Rows general = 0;
  Rows particular = 0;  // the rows that were named with their collective, as in all_reduce:tree
};

Listed rows_listed(std::string_view setting, std::string_view list) {
  Listed listed;
  for (const std::string_view item : list_items(list)) {
    const std::size_t colon = item.find_first_of(":=");
    if (colon == std::string_view::npos) {
      if (rows_named(item) == 0) {
        fail(tuttiInvalidArgument,
             "{}: \"{}\" is not an algorithm. Use one of: {}; for one collective, write all_reduce:tree.",
             setting, item, names_of(kAllRows));
      }
      listed.general |= rows_named(item);
      continue;
    }
    const Kind collective = collective_named(setting, item.substr(0, colon));
    const std::string_view name = item.substr(colon + 1);
    const Rows named = rows_named(name) & rows_of(collective);
    if (named == 0) {
      fail(tuttiInvalidArgument, "{}: \"{}\" is not an algorithm for {}. Use one of: {}.", setting, name,
           name_of(collective), names_of(rows_of(collective)));
    }
    listed.particular |= named;
  }
  return listed;
}

}  // namespace

Preferences parse_preferences(std::string_view setting, std::string_view text, bool reproducible) {
  std::string_view list = text;
  const bool inverted = take_inversion(list);
  const auto [general, particular] = rows_listed(setting, list);
  const Rows single_pass_rows = rows_where([](const Algorithm& row) { return row.single_pass; });
  Preferences preferences;
  for (int index = 0; index < kCollectives; ++index) {
    const auto collective = static_cast<Kind>(index);
    const Rows own = rows_of(collective);
    Rows allowed = own & particular;
    if (allowed == 0) allowed = own & general;
    if (allowed == 0) allowed = own;
    if (inverted) allowed = own & ~(general | particular);
    if (allowed == 0)
      fail(tuttiInvalidArgument, "{}: \"{}\" leaves {} no algorithm.", setting, text, name_of(collective));
    if (reproducible && reduces(collective)) allowed &= single_pass_rows;
    if (allowed == 0) {
      fail(tuttiInvalidArgument,
           "{}: \"{}\" makes {} round at every hop, which TUTTI_REPRODUCIBLE forbids. Unset that, or give {} "
           "one of: {}.",
           setting, text, name_of(collective), name_of(collective), names_of(own & single_pass_rows));
    }
    preferences.excluded |= own & ~allowed;
  }
  return preferences;
}

}  // namespace tutti
