// Rows of the catalogue, as people name them.
#pragma once

#include <string_view>
#include <vector>

#include "algorithms/catalogue.hpp"

namespace tutti::tools {

Kind one_collective(std::string_view text);
// The algorithms that a list names, in its order. "all" stands for those that are made for the layout.
std::vector<const Algorithm*> algorithms_named(Kind collective, std::string_view list, const Layout& layout);
void check_root(int root, int ranks);

}  // namespace tutti::tools
