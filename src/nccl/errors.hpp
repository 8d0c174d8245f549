// One last error and one group, for Tutti's failures and this layer's own.
#pragma once

#include <string_view>

#include "src/nccl/library.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::nccl {

constexpr bool is_failure(tuttiResult_t result) {
  return result != tuttiSuccess && result != tuttiInProgress;
}

// Keeps the text for ncclGetLastError, and prints it if NCCL_DEBUG asks and Tutti has not.
void keep_error(tuttiResult_t code, std::string_view text, bool was_printed = false) noexcept;

// Passes on the result of a call into Tutti.
inline tuttiResult_t noted(tuttiResult_t result) noexcept {
  if (is_failure(result)) [[unlikely]]
    keep_error(result, TUTTI_API(tuttiGetLastError)(nullptr), TUTTI_API(tuttiLastErrorWasPrinted)() != 0);
  return result;
}

// Fails a call that never reached Tutti. As with any refused call, an open group then runs nothing.
tuttiResult_t refuse(tuttiResult_t code, const char* function, const char* why) noexcept;

// Runs a body that may throw before it calls Tutti.
template <typename Body>
tuttiResult_t attempt(const char* function, const Body& body) noexcept {
  try {
    return noted(body());
  } catch (const Error& error) {
    return refuse(error.code(), function, error.what());
  } catch (const std::exception& error) {
    return refuse(tuttiSystemError, function, error.what());
  } catch (...) {
    return refuse(tuttiInternalError, function, "an exception of unknown type was thrown.");
  }
}

}  // namespace tutti::nccl
