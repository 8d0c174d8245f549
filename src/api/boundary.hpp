// The C boundary: where exceptions become result codes.
#pragma once

#include <climits>
#include <string_view>

#include "tutti.h"
#include "tutti/error.hpp"

namespace tutti::api {

// Keeps the exception in flight as this thread's last error, and returns its code.
tuttiResult_t absorb_exception(const char* function) noexcept;
void set_last_error(const Error& error);

// A body returns nothing, or whether it is done.
template <typename Body>
tuttiResult_t result_of(const Body& body) {
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return tuttiSuccess;
  } else {
    return body() ? tuttiSuccess : tuttiInProgress;
  }
}

template <typename Body>
tuttiResult_t guarded(const char* function, const Body& body) noexcept {
  try {
    return result_of(body);
  } catch (...) {
    return absorb_exception(function);
  }
}

// Throws, naming the argument, unless the value is in that range.
int in_range(int value, std::string_view argument, int least, int most = INT_MAX);

template <typename Target>
Target& required(Target* pointer, const char* argument) {
  if (!pointer) [[unlikely]]
    fail(tuttiInvalidArgument, "{} is NULL.", argument);
  return *pointer;
}

}  // namespace tutti::api
