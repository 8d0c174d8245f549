#include "communicator.hpp"

#include <c10/util/ScopeExit.h>
#include <pybind11/pybind11.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <regex>
#include <set>
#include <thread>

namespace tutti::pytorch {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kRewordings{{
    {"tuttiGroupEndAsync: ", ""},
    {"raise the timeout", "raise the group's timeout if it is only slow"},
    {"shrink the communicator or make a new one",
     "call dist.shrink_group with tutti.failed_ranks(group), or make a new group"},
    {"tuttiCommGetFailedRanks", "tutti.failed_ranks"},
    {" by tuttiCommAbort", ""},
    {"comm has been", "it has been"},
    {"communicator", "group"},
}};

// A timeout that the library cannot hold is as good as none.
int as_setting(Milliseconds timeout) {
  return timeout.count() > INT_MAX ? 0 : static_cast<int>(timeout.count());
}

tuttiConfig_t config_with(const std::string& title, Milliseconds timeout) {
  tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.commName = title.c_str();
  config.timeoutMs = as_setting(timeout);
  return config;
}

// The store may hold the id of an attempt that torchrun has ended. So each rank draws a ticket from a
// counter, and takes only an id that was offered after that.
struct Offer {
  std::int64_t tickets = 0;
  tuttiUniqueId id{};
};

// Rank 0 may still be offering an id when a quick rank makes its next group of the same name.
// Another thread of this process may be another rank of the same group, and so may take the same id.
bool is_first_use(const tuttiUniqueId& id, int rank) {
  static std::mutex mutex;
  static std::set<std::pair<std::string, int>> by_rank;
  thread_local std::set<std::string> by_this_thread;
  const std::string bytes(id.internal, sizeof id.internal);
  const std::lock_guard lock(mutex);
  return by_this_thread.insert(bytes).second && by_rank.emplace(bytes, rank).second;
}

}  // namespace

void run_signal_handlers() {
  if (gettid() != getpid()) return;
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

void without_python_lock(const std::function<void()>& body) {
  std::optional<pybind11::gil_scoped_release> released;
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released.emplace();
  body();
}

bool note_failure_raised() {
  constexpr Seconds kSameCause{2};
  static std::atomic<Clock::time_point> last;
  const Clock::time_point now = Clock::now();
  return now - last.exchange(now) < kSameCause;
}

bool poll(const std::function<bool()>& done, Seconds limit) {
  for (const Clock::time_point start = Clock::now(); !done(); run_signal_handlers()) {
    const Seconds waited = Clock::now() - start;
    if (waited > limit) return false;
    std::this_thread::sleep_for(std::min<Seconds>(Seconds(100e-6) + waited / 8, kSlice));
  }
  return true;
}

void GroupLabel::describe(const std::string& name, const std::string& description) {
  const std::lock_guard lock(mutex_);
  if (!name.empty()) name_ = name;
  if (description != "undefined") description_ = description;
}

std::string GroupLabel::title() const {
  const std::lock_guard lock(mutex_);
  return c10::str("group", name_.empty() ? "" : " ", name_,
                  description_.empty() ? "" : " (" + description_ + ")");
}

std::string GroupLabel::translate(const std::string& text) const {
  static const std::regex rank(R"(\b([Rr]ank )(\d{1,4})\b)");
  std::string result;
  std::string rest = text;
  for (std::smatch match; std::regex_search(rest, match, rank); rest = match.suffix()) {
    const std::size_t number = std::stoul(match[2]);
    result += c10::str(match.prefix(), match[1],
                       number < global_ranks_.size() ? std::to_string(global_ranks_[number]) : match.str(2));
  }
  result += rest;
  for (const auto& [words, replacement] : kRewordings) {
    for (std::size_t at = 0; (at = result.find(words, at)) != std::string::npos; at += replacement.size())
      result.replace(at, words.size(), replacement);
  }
  return c10::str("tutti: ", title(), ": ", result);
}

Communicator::Communicator(std::shared_ptr<GroupLabel> label, c10d::Store& store, int rank, int device,
                           Milliseconds timeout)
    : label_(std::move(label)) {
  const std::string title = label_->title();
  const std::string key = device == TUTTI_NO_DEVICE ? "tutti/host" : "tutti/gpu";
  tuttiConfig_t config = config_with(title, timeout);
  config.device = device;
  auto on_error = c10::make_scope_exit([this] { abort(); });
  if (rank == 0) {
    make_and_share_id(store, key, config);
  } else {
    start_init(await_id(store, key, rank, timeout), rank, config);
    poll([this] { return check(); });
  }
  on_error.release();
}

Communicator::Communicator(std::shared_ptr<GroupLabel> label, Communicator& parent, std::vector<int> excluded,
                           int flags, Milliseconds timeout)
    : label_(std::move(label)) {
  const std::string title = label_->title();
  tuttiConfig_t config = config_with(title, timeout);
  auto on_error = c10::make_scope_exit([this] { abort(); });
  parent.check(tuttiCommShrink(parent.handle_, excluded.data(), static_cast<int>(excluded.size()), &handle_,
                               &config, flags));
  // The errors of a shrink name ranks of the parent.
  poll([&] {
    tuttiResult_t state = tuttiSuccess;
    return parent.check(tuttiCommGetAsyncError(handle_, &state)) && parent.check(state);
  });
  on_error.release();
}

// After a failure a GPU's streams stay held, until its watchdog has arranged for an exception.
void Communicator::start_init(const tuttiUniqueId& id, int rank, tuttiConfig_t& config) {
  tuttiFollowNccl(config.device == TUTTI_NO_DEVICE ? 0 : 1);
  const auto restore = c10::make_scope_exit([] { tuttiFollowNccl(0); });
  check(
      tuttiCommInitRankConfig(&handle_, static_cast<int>(label_->global_ranks().size()), id, rank, &config));
}

void Communicator::make_and_share_id(c10d::Store& store, const std::string& key, tuttiConfig_t& config) {
  Offer offer;
  check(tuttiGetUniqueId(&offer.id));
  is_first_use(offer.id, 0);
  start_init(offer.id, 0, config);
  const std::string counter = key + "/tickets";
  poll([&] {
    if (check()) return true;
    const std::int64_t tickets = store.check({counter}) ? std::stoll(store.get_to_str(counter)) : 0;
    if (std::exchange(offer.tickets, tickets) != tickets)
      store.set(key + "/id", std::string(reinterpret_cast<const char*>(&offer), sizeof offer));
    return false;
  });
}

tuttiUniqueId Communicator::await_id(c10d::Store& store, const std::string& key, int rank,
                                     Milliseconds timeout) const {
  const std::int64_t ticket = store.add(key + "/tickets", 1);
  Offer offer;
  const auto is_offered = [&] {
    if (!store.check({key + "/id"})) return false;
    const std::vector<std::uint8_t> bytes = store.get(key + "/id");
    if (bytes.size() == sizeof offer) std::memcpy(&offer, bytes.data(), sizeof offer);
    return offer.tickets >= ticket && is_first_use(offer.id, rank);
  };
  if (poll(is_offered, timeout)) return offer.id;
  C10_THROW_ERROR(DistBackendError,
                  label_->translate(c10::str("init: rank 0 has not come after ", Seconds(timeout).count(),
                                             " s. Find what holds that rank up, or raise the timeout.")));
}

Communicator::Launched Communicator::launch(std::span<const Call> calls, tuttiStream_t stream,
                                            Seconds budget) {
  Launched launched;
  std::unique_lock lock(issuing_);
  tuttiGroupStart();
  for (const Call& call : calls) call(handle_, stream);  // the group's end repeats any error
  const tuttiResult_t result = tuttiGroupEndAsync(&launched.request, budget.count());
  lock.unlock();
  if (result == tuttiInvalidArgument) check(result);
  if (result != tuttiSuccess) launched.failure = last_error();
  return launched;
}

std::exception_ptr Communicator::last_error() const {
  std::string text = label_->translate(tuttiGetLastError(nullptr));
  std::vector<std::int64_t> failed;
  for (const int rank : failed_ranks()) failed.push_back(label_->global_ranks()[rank]);
  if (!failed.empty()) text += c10::str(" Failed ranks: [", c10::Join(", ", failed), "].");
  return std::make_exception_ptr(c10::DistBackendError({__func__, __FILE__, __LINE__}, text));
}

bool Communicator::check(tuttiResult_t result) const {
  if (result != tuttiSuccess && result != tuttiInProgress) std::rethrow_exception(last_error());
  return result == tuttiSuccess;
}

bool Communicator::check() const {
  tuttiResult_t state = tuttiSuccess;
  return check(tuttiCommGetAsyncError(handle_, &state)) && check(state);
}

std::vector<int> Communicator::failed_ranks() const {
  std::vector<int> ranks(label_->global_ranks().size());
  int count = 0;
  ranks.resize(tuttiCommGetFailedRanks(handle_, ranks.data(), &count) == tuttiSuccess ? count : 0);
  return ranks;
}

// The library's wait has no slices, so another thread makes it.
Communicator::Closed Communicator::close(bool is_idle) const {
  std::future<Closed> closed = std::async(std::launch::async, [&] {
    const tuttiResult_t result = is_idle ? tuttiCommDestroy(handle_) : tuttiCommLeave(handle_, 1);
    return Closed{result, result == tuttiSuccess ? nullptr : last_error()};
  });
  auto on_interruption = c10::make_scope_exit([this] { abort(); });
  while (closed.wait_for(kSlice) == std::future_status::timeout) run_signal_handlers();
  on_interruption.release();
  return closed.get();
}

// A communicator that has ended needs no timeout.
void Communicator::set_timeout(Milliseconds timeout) const {
  tuttiCommSetTimeout(handle_, as_setting(timeout));
}

}  // namespace tutti::pytorch
