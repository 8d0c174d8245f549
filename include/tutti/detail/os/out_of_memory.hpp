// An exception that leaves one of the library's threads ends the process, so their handlers may not throw.
#pragma once

#include <atomic>

#include "tutti/detail/core/error.hpp"

namespace tutti {

// The error for a lack of memory. It is made at load and never destroyed, and copying it allocates nothing.
inline const Error& out_of_memory = *new Error(tuttiSystemError, "out of memory");

// The errno of the last shortage of descriptors or memory in a listener of this process, or 0. The listener
// may have been unable to report it to the peer. Opening a bootstrap root clears it. It orders nothing.
inline std::atomic<int> listeners_shortage{0};

// Returns the error that `make` builds, or out_of_memory if building it fails.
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
