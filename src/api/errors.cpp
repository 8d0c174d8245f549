#include "src/api/errors.hpp"

#include <sys/resource.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "include/tutti/detail/os/out_of_memory.hpp"

namespace tutti::api {
namespace {

// A fixed array, so that keeping an error cannot fail.
thread_local std::array<char, 1280> last_error;
thread_local bool last_error_was_printed = false;

constexpr const char* kUnknownException =
    "an exception of unknown type was thrown. Report this as a bug in Tutti.";

// The system's words for a shortage name neither the limit nor the cure.
void add_advice(std::string_view text) {
  const std::size_t used = std::strlen(last_error.data());
  rlimit files{};
  if (text.ends_with(std::strerror(EMFILE)) && getrlimit(RLIMIT_NOFILE, &files) == 0) {
    std::snprintf(&last_error.at(used), last_error.size() - used,
                  ". Raise ulimit -n, which is %ju here: a rank needs about 10, and 5 more for each peer on "
                  "another host.",
                  static_cast<std::uintmax_t>(files.rlim_cur));
  } else if (text.ends_with(std::strerror(EAGAIN))) {
    std::snprintf(
        &last_error.at(used), last_error.size() - used,
        ": no thread could start. Free memory, or raise ulimit -u or the container's limit on pids.");
  }
}

tuttiResult_t keep(tuttiResult_t code, const char* function, const char* text, bool was_printed = false) {
  last_error_was_printed = was_printed;
  // The other errors start with the call at fault, which may be an earlier one or another rank's.
  const bool name_function = code != tuttiInvalidUsage && code != tuttiRemoteError;
  std::snprintf(last_error.data(), last_error.size(), "%s%s%s", name_function ? function : "",
                name_function ? ": " : "", text);
  if (code == tuttiSystemError) add_advice(text);
  return code;
}

}  // namespace

void set_last_error(const Error& error) {
  const std::string_view text = error.what();
  last_error_was_printed = error.was_printed();
  last_error.at(text.copy(last_error.data(), last_error.size() - 1)) = '\0';
}

int in_range(int value, std::string_view argument, int least, int most) {
  if (value >= least && value <= most) return value;
  if (most == INT_MAX)
    fail(tuttiInvalidArgument, "{} is {}, but must be at least {}.", argument, value, least);
  fail(tuttiInvalidArgument, "{} is {}, but must be from {} to {}.", argument, value, least, most);
}

tuttiResult_t absorb_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(error.code(), function, error.what(), error.was_printed());
  } catch (const std::bad_alloc&) {
    return keep(tuttiSystemError, function, "out of memory");
  } catch (const std::system_error& error) {
    return keep(tuttiSystemError, function, error.what());
  } catch (const std::exception& error) {
    return keep(tuttiInternalError, function, error.what());
  } catch (...) {
    return keep(tuttiInternalError, function, kUnknownException);
  }
}

Error current_error() noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    return error_of(error);
  } catch (...) {
    return error_or_oom([] { return Error(tuttiInternalError, kUnknownException); });
  }
}

void refuse_handle(const void* handle, const char* argument, const char* kind) {
  if (!handle) fail(tuttiInvalidArgument, "{} is NULL.", argument);
  fail(tuttiInvalidArgument,
       "{0} is {1}, which is not a Tutti {2}. Pass a {2} that Tutti made, not one from another library such "
       "as NVIDIA's NCCL.",
       argument, handle, kind);
}

}  // namespace tutti::api

const char* tuttiGetLastError(tuttiComm_t /*comm*/) { return tutti::api::last_error.data(); }

int tuttiLastErrorWasPrinted() { return tutti::api::last_error_was_printed ? 1 : 0; }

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
