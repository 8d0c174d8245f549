// The C boundary: where exceptions become result codes.
#pragma once

#include <climits>
#include <string_view>

#include "tutti.h"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/core/magic.hpp"

namespace tutti::api {

// Keeps the exception in flight as this thread's last error, and returns its code.
tuttiResult_t absorb_exception(const char* function) noexcept;
void set_last_error(const Error& error);
// The exception in flight, of whatever type, for a later call to report.
Error current_error() noexcept;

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

// Throws, saying that the argument is not a `kind` of Tutti's.
[[noreturn]] void refuse_handle(const void* handle, const char* argument, const char* kind);

// A handle must also be one that Tutti has made.
inline tuttiComm& required(tuttiComm_t comm, const char* argument) {
  if (!has_magic(comm, kCommMagic)) [[unlikely]]
    refuse_handle(comm, argument, "communicator");
  return *comm;
}

inline tuttiRequest& required(tuttiRequest_t request, const char* argument) {
  if (!has_magic(request, kRequestMagic)) refuse_handle(request, argument, "request");
  return *request;
}

// For the structs that start with a size, a magic number and a version. The caller may have been built with
// an older or a newer tutti.h, so any size will do that holds those three.
template <typename Struct>
bool is_initialized(const Struct& given, unsigned magic) {
  return given.size >= offsetof(Struct, version) + sizeof given.version && given.magic == magic;
}

// True if the caller's struct is large enough to have that field of it.
template <typename Struct, typename Field>
bool has_field(const Struct& given, const Field& field) {
  return reinterpret_cast<std::uintptr_t>(&field + 1) - reinterpret_cast<std::uintptr_t>(&given) <=
         given.size;
}

}  // namespace tutti::api
