// An exception that leaves one of the library's threads ends the process, so their handlers may not throw.
#pragma once

#include "tutti/detail/core/error.hpp"

namespace tutti {

// The error for a lack of memory. It is made at load and never destroyed, and copying it allocates nothing.
inline const Error& out_of_memory = *new Error(tuttiSystemError, "out of memory");

// Returns the error that `make` returns, if there is memory for it.
template <typename Make>
Error error_or_oom(const Make& make) noexcept try {
  return make();
} catch (const std::exception&) {
  return out_of_memory;
}

// Runs a step that has nobody to report to, and may be left out if memory is short.
template <typename Step>
void best_effort(const Step& step) noexcept try {
  step();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): as above
}

inline Error error_of(const std::exception& exception) noexcept {
  return error_or_oom([&] { return as_error(exception); });
}

}  // namespace tutti
