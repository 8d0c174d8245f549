#include "src/api/boundary.hpp"

#include <array>

namespace tutti::api {
namespace {

// A fixed array, so that keeping an error cannot fail.
thread_local std::array<char, 1280> last_error;

tuttiResult_t keep(tuttiResult_t code, const char* function, const char* text) {
  // The other errors start with the call at fault, which may be an earlier one or another rank's.
  const bool name_function = code != tuttiInvalidUsage && code != tuttiRemoteError;
  std::snprintf(last_error.data(), last_error.size(), "%s%s%s", name_function ? function : "",
                name_function ? ": " : "", text);
  return code;
}

}  // namespace

void set_last_error(std::string_view text) {
  last_error.at(text.copy(last_error.data(), last_error.size() - 1)) = '\0';
}

tuttiResult_t absorb_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(error.code(), function, error.what());
  } catch (const std::bad_alloc&) {
    return keep(tuttiSystemError, function, "out of memory");
  } catch (const std::system_error& error) {
    return keep(tuttiSystemError, function, error.what());
  } catch (const std::exception& error) {
    return keep(tuttiInternalError, function, error.what());
  }
}

}  // namespace tutti::api

const char* tuttiGetLastError(tuttiComm_t /*comm*/) { return tutti::api::last_error.data(); }

const char* tuttiGetErrorString(tuttiResult_t result) {
  static constexpr std::array<const char*, tuttiNumResults> kTexts = {
      "no error",
      "a CUDA call failed",
      "a system call failed",
      "internal error",
      "invalid argument",
      "invalid usage",
      "another rank failed, left or was too late",
      "still in progress"};
  return result >= 0 && result < tuttiNumResults ? kTexts[result] : "unknown result code";
}
