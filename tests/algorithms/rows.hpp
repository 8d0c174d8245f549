#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "algorithms/catalogue.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti {

inline std::string title_of(const Algorithm& algorithm) {
  return std::string(name_of(algorithm.collective)) + "_" + algorithm.name;
}

inline const Algorithm& row(Kind collective, std::string_view name) {
  for (const Algorithm& algorithm : all_algorithms()) {
    if (algorithm.collective == collective && algorithm.name == name) return algorithm;
  }
  throw std::out_of_range("no such algorithm");
}

}  // namespace tutti
