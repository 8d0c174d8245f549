#include "src/nccl/errors.hpp"

#include <array>
#include <mutex>

#include "src/nccl/export.hpp"
#include "src/nccl/settings.hpp"

namespace tutti::nccl {
namespace {

// Nothing here has a destructor, since PyTorch aborts its communicators while the process exits.
using Text = std::array<char, 1536>;

std::mutex process_error_mutex;
Text process_error;
thread_local Text thread_error;
thread_local bool thread_has_failed = false;

struct OpenGroup {
  int depth = 0;
  tuttiResult_t refusal = tuttiSuccess;
  Text why{};
};
thread_local OpenGroup open_group;

template <typename End>
tuttiResult_t leave_group(const End& end) {
  if (open_group.depth == 0 || --open_group.depth > 0 || open_group.refusal == tuttiSuccess)
    return noted(end());
  tuttiSimInfo_t unused = TUTTI_SIM_INFO_INITIALIZER;
  tuttiGroupSimulateEnd(&unused);  // drops the group's calls
  keep_error(open_group.why.data());
  return std::exchange(open_group.refusal, tuttiSuccess);
}

}  // namespace

void keep_error(std::string_view text) noexcept {
  std::snprintf(thread_error.data(), thread_error.size(), "%.*s%s", static_cast<int>(text.size()),
                text.data(), origin_of_setting_in(text));
  thread_has_failed = true;
  const std::lock_guard lock(process_error_mutex);
  // A watchdog finds the same error at every poll.
  if (prints_errors() && std::string_view(process_error.data()) != thread_error.data())
    std::fprintf(stderr, "tutti: %s\n", thread_error.data());
  process_error = thread_error;
}

tuttiResult_t refuse(tuttiResult_t code, const char* function, const char* why) noexcept {
  Text text{};
  std::snprintf(text.data(), text.size(), "%s: %s", function, why);
  keep_error(text.data());
  if (open_group.depth > 0 && open_group.refusal == tuttiSuccess) open_group = {open_group.depth, code, text};
  return code;
}

}  // namespace tutti::nccl

namespace nccl = tutti::nccl;

// NCCL keeps one text for the process, and clients may read it on another thread than the one that failed.
TUTTI_NCCL_EXPORT(const char*, GetLastError, (tuttiComm_t /*comm*/)) {
  if (!nccl::thread_has_failed) {
    const std::lock_guard lock(nccl::process_error_mutex);
    nccl::thread_error = nccl::process_error;
  }
  return nccl::thread_error.data();
}

// Many programs print no more than this, so it says how to get the rest.
TUTTI_NCCL_EXPORT(const char*, GetErrorString, (tuttiResult_t result)) {
  static const auto texts = [] {
    std::array<std::array<char, 128>, tuttiNumResults> all{};
    for (int code = 0; code < tuttiNumResults; ++code) {
      std::snprintf(all.at(code).data(), all.at(code).size(),
                    "%s (NCCL_DEBUG=WARN makes Tutti print the cause)",
                    tuttiGetErrorString(static_cast<tuttiResult_t>(code)));
    }
    return all;
  }();
  const bool has_cause = result >= 0 && result < tuttiNumResults && nccl::is_failure(result);
  return has_cause ? texts.at(result).data() : tuttiGetErrorString(result);
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommGetAsyncError, (tuttiComm_t comm, tuttiResult_t* asyncError)) {
  const tuttiResult_t result = nccl::noted(tuttiCommGetAsyncError(comm, asyncError));
  if (result == tuttiSuccess) nccl::noted(*asyncError);
  return result;
}

TUTTI_NCCL_EXPORT(tuttiResult_t, GroupStart, ()) {
  ++nccl::open_group.depth;
  return tuttiGroupStart();
}

TUTTI_NCCL_EXPORT(tuttiResult_t, GroupEnd, ()) { return nccl::leave_group(tuttiGroupEnd); }

TUTTI_NCCL_EXPORT(tuttiResult_t, GroupSimulateEnd, (tuttiSimInfo_t * simInfo)) {
  return nccl::leave_group([=] { return tuttiGroupSimulateEnd(simInfo); });
}
