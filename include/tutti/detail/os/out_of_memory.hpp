// An exception that leaves one of the library's threads ends the process, so their handlers may not throw.
#pragma once

#include <atomic>

#include "tutti/detail/core/error.hpp"

namespace tutti {

// Made at load and never destroyed. Copying it allocates nothing.
inline const Error& out_of_memory = *new Error(tuttiSystemError, "out of memory");

// The errno of what a listener of this process has run short of since the last hub was opened, or 0. It may
// then have had no way to tell its callers. Orders nothing.
inline std::atomic<int> listeners_shortage{0};

// The error that `make` returns, if there is memory for it.
template <typename Make>
Error error_or_oom(const Make& make) noexcept try {
  return make();
} catch (const std::exception&) {
  return out_of_memory;
}

inline Error error_of(const std::exception& exception) noexcept {
  return error_or_oom([&] { return as_error(exception); });
}

}  // namespace tutti
