#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "tutti.h"

namespace tutti {

// A failure on its way to the C boundary, where it becomes a result code and the last error's text.
class Error : public std::runtime_error {
 public:
  Error(tuttiResult_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] tuttiResult_t code() const { return code_; }
  // A copy that remembers that the failure has been reported on stderr, so that nothing prints it again.
  [[nodiscard]] Error printed() const {
    Error copy = *this;
    copy.was_printed_ = true;
    return copy;
  }
  [[nodiscard]] bool was_printed() const { return was_printed_; }

 private:
  tuttiResult_t code_;
  bool was_printed_ = false;
};

inline Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  return {tuttiSystemError,
          dynamic_cast<const std::bad_alloc*>(&exception) ? "out of memory" : exception.what()};
}

template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(tuttiResult_t code, fmt::format_string<Args...> format,
                                                 Args... args) {
  throw Error(code, fmt::vformat(format, fmt::make_format_args(args...)));
}

// Passes a system call's result on, or throws "cannot <action>: <errno's text>".
template <typename Result>
Result checked(Result result, std::string_view action) {
  if (result < 0) fail(tuttiSystemError, "cannot {}: {}", action, std::generic_category().message(errno));
  return result;
}

}  // namespace tutti
