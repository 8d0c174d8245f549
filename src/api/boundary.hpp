// The C boundary: where exceptions become result codes.
#pragma once

#include <string_view>

#include "tutti.h"
#include "tutti/error.hpp"

namespace tutti::api {

// Keeps the exception in flight as this thread's last error, and returns its code.
tuttiResult_t absorb_exception(const char* function) noexcept;
void set_last_error(std::string_view text);

template <typename Body>
tuttiResult_t guarded(const char* function, const Body& body) noexcept {
  try {
    body();
    return tuttiSuccess;
  } catch (...) {
    return absorb_exception(function);
  }
}

template <typename Target>
Target& required(Target* pointer, const char* argument) {
  if (!pointer) [[unlikely]]
    fail(tuttiInvalidArgument, "{} is NULL.", argument);
  return *pointer;
}

}  // namespace tutti::api
