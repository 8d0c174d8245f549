// An exception that leaves one of the library's threads ends the process, so their handlers may not throw.
#pragma once

#include "tutti/error.hpp"

namespace tutti {

// Made at load and never destroyed. Copying it allocates nothing.
inline const Error& out_of_memory = *new Error(tuttiSystemError, "out of memory");

// The error that `make` returns, if there is memory for it.
template <typename Make>
Error last_words(const Make& make) noexcept try {
  return make();
} catch (const std::exception&) {
  return out_of_memory;
}

}  // namespace tutti
