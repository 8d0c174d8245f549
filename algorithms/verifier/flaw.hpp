#pragma once

#include <array>
#include <utility>

#include "algorithms/step.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::verifier {

// Ends the verification with a violation. Each caller that catches it adds where it occurred.
template <typename... Args>
[[noreturn]] void flaw(fmt::format_string<Args...> format, Args... args) {
  fail(tuttiInternalError, format, std::move(args)...);
}

inline const char* name_of(Where where) {
  constexpr std::array kNames{"input", "output", "scratch", "peer"};
  return kNames.at(static_cast<std::size_t>(where));
}

}  // namespace tutti::verifier
