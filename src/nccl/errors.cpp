#include "src/nccl/errors.hpp"

#include <array>
#include <mutex>
#include <set>

#include "src/nccl/export.hpp"
#include "src/nccl/settings.hpp"
#include "tutti/detail/os/write.hpp"

namespace tutti::nccl {
namespace {

// Nothing here has a destructor, since PyTorch aborts its communicators while the process exits.
using Text = std::array<char, 1536>;

struct Failure {
  tuttiResult_t code = tuttiSuccess;
  Text text{};
};

std::mutex process_failure_mutex;
Failure process_failure;
thread_local Failure thread_failure;
thread_local bool thread_has_failed = false;

// NCCL keeps one text for the process, and clients may read it on another thread than the one that failed.
const Failure& last_failure() {
  const std::lock_guard lock(process_failure_mutex);
  if (!thread_has_failed) thread_failure = process_failure;
  return thread_failure;
}

// The text is never freed, since a client may keep the pointer.
const char* intern(const std::string& text) {
  static auto* const texts = new std::set<std::string>;
  const std::lock_guard lock(process_failure_mutex);
  return texts->insert(text).first->c_str();
}

struct OpenGroup {
  int depth = 0;
  Failure refusal;
};
thread_local OpenGroup open_group;

template <typename End>
tuttiResult_t leave_group(const End& end) {
  if (open_group.depth == 0 || --open_group.depth > 0 || open_group.refusal.code == tuttiSuccess)
    return noted(end());
  tuttiSimInfo_t unused = TUTTI_SIM_INFO_INITIALIZER;
  TUTTI_API(tuttiGroupSimulateEnd)(&unused);  // drops the group's calls
  keep_error(open_group.refusal.code, open_group.refusal.text.data());
  return std::exchange(open_group.refusal.code, tuttiSuccess);
}

}  // namespace

void keep_error(tuttiResult_t code, std::string_view text, bool was_printed) noexcept {
  Text& kept = thread_failure.text;
  std::snprintf(kept.data(), kept.size(), "%.*s%s", static_cast<int>(text.size()), text.data(),
                origin_of_setting_in(text).c_str());
  thread_failure.code = code;
  thread_has_failed = true;
  const std::lock_guard lock(process_failure_mutex);
  // A watchdog finds the same error at every poll.
  if (!was_printed && prints_errors() && std::string_view(process_failure.text.data()) != kept.data())
    print_to_stderr(kept.data());
  process_failure = thread_failure;
}

tuttiResult_t refuse(tuttiResult_t code, const char* function, const char* why) noexcept {
  Text text{};
  std::snprintf(text.data(), text.size(), "%s: %s", function, why);
  keep_error(code, text.data());
  if (open_group.depth > 0 && open_group.refusal.code == tuttiSuccess) open_group.refusal = {code, text};
  return code;
}

}  // namespace tutti::nccl

namespace nccl = tutti::nccl;

TUTTI_NCCL_EXPORT(const char*, GetLastError, (tuttiComm_t /*comm*/)) {
  return nccl::last_failure().text.data();
}

// Many programs print no more than this, PyTorch's init and watchdog among them, so it has the cause too.
TUTTI_NCCL_EXPORT(const char*, GetErrorString, (tuttiResult_t result)) try {
  const nccl::Failure& last = nccl::last_failure();
  if (!nccl::is_failure(result) || result != last.code) return TUTTI_API(tuttiGetErrorString)(result);
  return nccl::intern(
      fmt::format("{} (Tutti: {})", TUTTI_API(tuttiGetErrorString)(result), last.text.data()));
} catch (const std::exception&) {
  return TUTTI_API(tuttiGetErrorString)(result);
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommGetAsyncError, (tuttiComm_t comm, tuttiResult_t* asyncError)) {
  const tuttiResult_t result = nccl::noted(TUTTI_API(tuttiCommGetAsyncError)(comm, asyncError));
  if (result == tuttiSuccess) nccl::noted(*asyncError);
  return result;
}

TUTTI_NCCL_EXPORT(tuttiResult_t, GroupStart, ()) {
  ++nccl::open_group.depth;
  return nccl::noted(TUTTI_API(tuttiGroupStart)());
}

TUTTI_NCCL_EXPORT(tuttiResult_t, GroupEnd, ()) { return nccl::leave_group(TUTTI_API(tuttiGroupEnd)); }

TUTTI_NCCL_EXPORT(tuttiResult_t, GroupSimulateEnd, (tuttiSimInfo_t * simInfo)) {
  return nccl::leave_group([=] { return TUTTI_API(tuttiGroupSimulateEnd)(simInfo); });
}
