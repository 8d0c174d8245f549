#include "tools/choice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "bench/parse.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {

Kind one_collective(std::string_view text) {
  const std::vector<Kind> kinds = bench::parse_collectives(text);
  if (kinds.size() != 1)
    fail(tuttiInvalidArgument, "collective: name one, such as all_reduce, not \"{}\"", text);
  return kinds[0];
}

std::vector<const Algorithm*> algorithms_named(Kind collective, std::string_view list, const Layout& layout) {
  const bool has_levels = layout.hosts() > 1 && layout.most_on_a_host() > 1;
  if (list_items(list).empty()) fail(tuttiInvalidArgument, "--algo: the list is empty");
  std::vector<const Algorithm*> chosen;
  for (const std::string_view item : list_items(list)) {
    const std::string wanted = plain(item);
    std::vector<std::string_view> names;
    bool known = false;
    for (const Algorithm& row : all_algorithms()) {
      if (row.collective != collective) continue;
      names.emplace_back(row.name);
      // But for an all-reduce on such hosts, two-level algorithms save only roundings, so "all" leaves them
      // out.
      const bool is_a_rival = row.is("two_level") ? has_levels && collective == Kind::all_reduce
                                                  : has_levels || !row.is_hierarchical();
      const bool named = bench::answers_to(row, item) || (wanted == "all" && is_a_rival);
      if (named && std::ranges::count(chosen, &row) == 0) chosen.push_back(&row);
      known |= named;
    }
    if (!known) {
      fail(tuttiInvalidArgument, "--algo: {} has no \"{}\"; use {} or all", name_of(collective), item,
           fmt::join(names, ", "));
    }
  }
  return chosen;
}

void check_root(int root, int ranks) {
  if (root >= ranks)
    fail(tuttiInvalidArgument, "--root: there is no rank {}; they are numbered 0 to {}", root, ranks - 1);
}

}  // namespace tutti::tools
