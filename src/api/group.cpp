#include "src/api/group.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <future>
#include <map>

#include "src/api/overlap.hpp"
#include "src/health/diagnosis.hpp"
#include "tutti/detail/os/out_of_memory.hpp"
#include "tutti/detail/os/per_thread.hpp"

struct tuttiRequest {
  std::uint64_t magic;  // first, where has_magic looks
  std::shared_ptr<tutti::Request> request;
};

namespace tutti::api {
namespace {

// A longer limit is as good as none, and could overflow a clock.
constexpr Seconds kLongestLimit = std::chrono::years(10);

// A large group advances as it starts its calls, so that the later ones reuse the memory of the earlier.
constexpr std::size_t kCallsPerRound = 128;

class Group {
 public:
  // What has been deferred.
  std::vector<Deferred> calls;
  std::vector<Deferred> last_calls;
  std::vector<AsyncJob> async_jobs;
  std::exception_ptr first_error;
  std::shared_ptr<PendingComms> pending_comms;

  struct Outcome {
    std::shared_ptr<Request> request;  // of the host calls, if they are still going on
    bool async_jobs_done;
  };
  // Without a limit it waits for the host calls, unless they are all on non-blocking communicators.
  Outcome run(std::optional<Seconds> limit) {
    const Clearing clearing{*this};
    run_calls(limit);
    if (async_jobs.empty()) return {std::move(request_), true};
    if (request_) request_->keep_alive.push_back(std::make_shared<std::vector<AsyncJob>>(async_jobs));
    const bool async_jobs_done = run_async_jobs();
    std::shared_ptr<Request> request = std::exchange(request_, nullptr);
    calls.swap(last_calls);
    run_calls(std::nullopt);
    return {std::move(request), async_jobs_done};
  }

  // Each communicator's calls are taken to follow one another.
  Seconds estimate() {
    const Clearing clearing{*this};
    if (first_error) std::rethrow_exception(first_error);
    std::map<tuttiComm*, Seconds> times;
    Seconds longest{0};
    for (const auto& [handle, call, rank, ranks] : calls) {
      if (call.operation.call.count == 0 || call.operation.call.root == TUTTI_ANY_RANK) continue;
      longest =
          std::max(longest, times[handle] += tuttiComm::Use(handle)->estimate(call.operation, call.on_gpu));
    }
    return longest;
  }

 private:
  // The vectors keep their room, so that a steady group allocates nothing.
  struct Clearing {
    Group& group;
    ~Clearing() {
      group.calls.clear();
      group.last_calls.clear();
      group.async_jobs.clear();
      group.uses_.clear();
      group.waiting_.clear();
      group.requests_.clear();
      group.copies_.clear();
      group.request_ = nullptr;
      group.first_error = nullptr;
      group.pending_comms = nullptr;
    }
  };

  // No other rank could ever match a rank's sends to itself.
  void refuse_unmatched_self_transfers() {
    surplus_.clear();
    for (const Deferred& deferred : calls) {
      const Call& call = deferred.call.operation.call;
      if (!is_self_transfer(call, deferred.rank) || call.tagged != 0) continue;
      const Surplus none{deferred.handle, deferred.call.on_gpu, call.root};
      auto found = std::ranges::find_if(surplus_, [&](const Surplus& each) {
        return each.handle == none.handle && each.on_gpu == none.on_gpu;
      });
      if (found == surplus_.end()) found = surplus_.insert(found, none);
      found->sends += call.kind == Kind::send ? 1 : -1;
    }
    for (const Surplus& each : surplus_) {
      if (each.sends == 0) continue;
      fail(tuttiInvalidUsage,
           "peer is rank {} itself. Put each send to itself and the matching receive in one group, on one "
           "kind of memory.",
           each.rank);
    }
  }

  void run_calls(std::optional<Seconds> limit) {
    if (first_error) std::rethrow_exception(first_error);
    bool has_self_transfers = false;
    for (Deferred& each : calls) {
      const Communicator& communicator = *uses_.emplace_back(each.handle);
      each.rank = communicator.rank();
      each.ranks = communicator.ranks();
      has_self_transfers = has_self_transfers || is_self_transfer(each.call.operation.call, each.rank);
    }
    if (has_self_transfers) refuse_unmatched_self_transfers();
    if (calls.size() > 1) overlaps_.resolve(calls);
    requests_.clear();
    for (std::size_t i = 0; i < calls.size(); ++i) {
      Communicator& communicator = *uses_[i];
      Checked& call = calls[i].call;
      communicator.watchdog().check();
      if (call.copies_input && call.on_host) copy_input(call.operation);
      if (!call.on_gpu) continue;
      requests_.push_back(
          {communicator.engine(), call.operation, call.on_own_gpu, call.awaits_earlier, call.copies_input});
    }
    if (!limit && !has_blocking_host_call()) limit = Seconds(0);
    enqueue_on_gpus();
    try {
      run_on_host(limit);
      if (request_) request_->keep_alive = copies_;
    } catch (const std::exception& error) {
      abandon_host_calls(as_error(error));
      throw;
    }
    // The progress threads need no hold on the communicators, and an abort must not wait for this thread.
    uses_.clear();
    if (request_ && request_->wait(waiting_.empty() || !limit ? limit : Seconds(0))) request_ = nullptr;
  }

  // A blocking communicator's call must be done when the group ends, as nobody would ask its communicator
  // later.
  [[nodiscard]] bool has_blocking_host_call() const {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (calls[i].call.on_host && uses_[i]->settings().blocking) return true;
    }
    return false;
  }

  void copy_input(Operation& send) {
    const auto copy = std::make_shared<std::vector<std::byte>>(send.input, send.input + send.input_bytes(1));
    copies_.push_back(copy);
    send.input = copy->data();
  }

  void run_on_host(std::optional<Seconds> limit) {
    waiting_.clear();
    waiting_.reserve(calls.size());  // so that no call begins and is then forgotten
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (i % kCallsPerRound == kCallsPerRound - 1) advance_once();
      if (!calls[i].call.on_host) continue;
      // A call may wait for its peers only if it holds up none of the group's others.
      const bool may_wait = i + 1 == calls.size() && waiting_.empty() && !request_;
      start_on_host(*uses_[i], calls[i].call.operation,
                    !may_wait                               ? 0
                    : limit && *limit < timeouts::kTakeOver ? host::BriefWait::kFewPolls
                                                            : host::BriefWait::kUsualPolls);
    }
    if (waiting_.empty()) return;
    if (request_) request_->hurry();
    // An abort waits until the group lets go of its communicator, even if the calls on that one are done.
    const auto check_for_aborts = [this] {
      for (const tuttiComm::Use& communicator : uses_) {
        if (communicator->watchdog().aborted())
          throw group_aborted_error(communicator->watchdog().failure().value_or(out_of_memory));
      }
    };
    const ProgressLimit end{limit ? steady_now() + *limit : Time()};
    progress(waiting_, limit ? &end : nullptr, check_for_aborts);
    for (Communicator* communicator : waiting_) {
      if (!communicator->calls().empty()) communicator->progress_thread().take_over(request_);
    }
  }

  void advance_once() {
    const ProgressLimit once{.end = Time()};
    progress(waiting_, &once);
    std::erase_if(waiting_, [](Communicator* each) { return each->calls().empty(); });
  }

  void start_on_host(Communicator& communicator, Operation& operation, int polls) {
    if (communicator.progress_thread().busy())
      return communicator.progress_thread().start_beside(operation, polls, request_);
    const bool is_first = communicator.calls().empty();
    if (!communicator.start(operation, polls) && is_first) waiting_.push_back(&communicator);
  }

  // Once this returns, no call of the group touches its buffers.
  void abandon_host_calls(const Error& cause) {
    if (request_) {
      for (const tuttiComm::Use& communicator : uses_) communicator->fail(group_aborted_error(cause));
      guarded("", [&] { request_->wait(); });
      return;
    }
    for (Communicator* communicator : waiting_) {
      if (!communicator->calls().empty()) communicator->fail(group_aborted_error(cause));
    }
  }

  void enqueue_on_gpus() {
    if (requests_.empty()) return;
    try {
      const bool captured = cuda::enqueue(requests_);
      for (std::size_t i = 0; i < calls.size(); ++i) {
        if (calls[i].call.on_gpu) uses_[i]->note_gpu_call(calls[i].call.operation, captured);
      }
    } catch (const Error& error) {
      // A refusal launches nothing. After any other error some ranks may be running without the rest.
      if (error.code() == tuttiInvalidArgument || error.code() == tuttiInvalidUsage) throw;
      for (const tuttiComm::Use& communicator : uses_) communicator->fail(error);
      throw error.printed();
    }
  }

  bool run_async_jobs() {
    // None starts until all have a thread, since each may wait for the others.
    std::vector<std::future<bool>> others;
    others.reserve(async_jobs.size());
    std::promise<void> start;
    const std::shared_future<void> started = start.get_future();
    for (const AsyncJob& async_job : std::span(async_jobs).subspan(1)) {
      others.push_back(std::async(std::launch::async, [this, started, &async_job] {
        started.get();
        return async_job(request_);
      }));
    }
    start.set_value();
    bool done = async_jobs.front()(request_);
    for (std::future<bool>& other : others) done &= other.get();
    if (pending_comms) pending_comms->check();
    return done;
  }

  // How many more sends to itself than receives from itself a rank has posted.
  struct Surplus {
    tuttiComm* handle;
    bool on_gpu;
    int rank;
    int sends = 0;
  };

  std::vector<tuttiComm::Use> uses_;  // one for each call
  std::vector<Surplus> surplus_;
  Overlaps overlaps_;
  std::vector<std::shared_ptr<void>> copies_;  // of the input of sends
  std::vector<Communicator*> waiting_;         // those whose calls this thread advances
  std::vector<cuda::Request> requests_;
  std::shared_ptr<Request> request_;
};

Group& group() { return per_thread<Group>(); }

// Returns true if that level was the outermost.
bool leave_level(const char* function) {
  if (group_depth == 0) fail(tuttiInvalidUsage, "{} has no tuttiGroupStart on this thread.", function);
  return --group_depth == 0;
}

// This serves the ends that give a result for the whole group. If `check` throws, so does the group's end.
template <typename Check>
void leave_outermost(const char* function, const Check& check) {
  const bool outermost = leave_level(function);
  try {
    if (!outermost) fail(tuttiInvalidUsage, "{} can end only the outermost group.", function);
    check();
  } catch (const Error&) {
    fail_group();
    if (!outermost) throw;
  }
}

}  // namespace

void defer(tuttiComm* handle, const Checked& call) {
  std::vector<Deferred>& calls = group().calls;
  if (calls.size() == TUTTI_MAX_GROUP_CALLS)
    fail(tuttiInvalidUsage, "a group can hold {} calls. Split it.", TUTTI_MAX_GROUP_CALLS);
  calls.push_back({handle, call});
}
void defer(AsyncJob async_job) { group().async_jobs.push_back(std::move(async_job)); }
void defer_past_async_jobs(tuttiComm* handle, const Checked& call) {
  group().last_calls.push_back({handle, call});
}
std::shared_ptr<PendingComms> pending_comms() {
  return group().pending_comms ? group().pending_comms
                               : group().pending_comms = std::make_shared<PendingComms>();
}
void fail_group() {
  if (!group().first_error) group().first_error = std::current_exception();
}

bool end_group() {
  if (!leave_level("tuttiGroupEnd")) return true;
  const Group::Outcome outcome = group().run(std::nullopt);
  return !outcome.request && outcome.async_jobs_done;
}

}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiGroupStart() {
  ++api::group_depth;
  return tuttiSuccess;
}

tuttiResult_t tuttiGroupEnd() { return api::guarded(__func__, api::end_group); }

tuttiResult_t tuttiGroupSimulateEnd(tuttiSimInfo_t* simInfo) {
  return api::guarded(__func__, [&] {
    api::leave_outermost("tuttiGroupSimulateEnd", [&] {
      if (!api::is_initialized(api::required(simInfo, "simInfo"), TUTTI_SIM_INFO_MAGIC))
        tutti::fail(tuttiInvalidArgument, "simInfo did not start from TUTTI_SIM_INFO_INITIALIZER.");
    });
    const std::chrono::duration<float, std::micro> time = api::group().estimate();
    if (api::has_field(*simInfo, simInfo->estimatedTime)) simInfo->estimatedTime = time.count();
  });
}

tuttiResult_t tuttiGroupEndAsync(tuttiRequest_t* request, double seconds) {
  return api::guarded(__func__, [&] {
    api::leave_outermost("tuttiGroupEndAsync", [&] {
      api::required(request, "request") = nullptr;
      if (!(seconds >= 0))
        tutti::fail(tuttiInvalidArgument, "seconds is {}, but must be at least 0.", seconds);
    });
    api::Group::Outcome outcome = api::group().run(std::min(tutti::Seconds(seconds), api::kLongestLimit));
    if (outcome.request) *request = new tuttiRequest{tutti::kRequestMagic, std::move(outcome.request)};
  });
}

tuttiResult_t tuttiRequestWait(tuttiRequest_t request, double seconds) {
  return api::guarded(__func__, [&] {
    if (std::isnan(seconds)) tutti::fail(tuttiInvalidArgument, "seconds is not a number.");
    const tutti::Seconds limit(seconds);
    return !request || api::required(request, "request")
                           .request->wait(seconds < 0 || limit > api::kLongestLimit ? std::nullopt
                                                                                    : std::optional(limit));
  });
}

tuttiResult_t tuttiRequestNotify(tuttiRequest_t request, void (*ended)(void*), void* argument) {
  return api::guarded(__func__, [&] {
    if (!ended) tutti::fail(tuttiInvalidArgument, "ended is NULL.");
    request ? api::required(request, "request").request->notify([=] { ended(argument); }) : ended(argument);
  });
}

tuttiResult_t tuttiRequestTimeOut(tuttiRequest_t request) {
  return api::guarded(__func__, [&] {
    if (request) api::required(request, "request").request->overdue = true;
  });
}

tuttiResult_t tuttiRequestFree(tuttiRequest_t request) {
  return api::guarded(__func__, [&] {
    if (request) delete &api::required(request, "request");
  });
}
