#include "src/api/group.hpp"

#include <algorithm>
#include <exception>
#include <future>

#include "src/communicator/progress.hpp"

namespace tutti::api {
namespace {

struct Deferred {
  tuttiComm* handle;
  Checked call;
};

class Group {
 public:
  void add(tuttiComm* handle, const Checked& call) { calls_.push_back({handle, call}); }
  void add(Errand errand) { errands_.push_back(std::move(errand)); }
  void spoil() {
    if (!refusal_) refusal_ = std::current_exception();
  }

  void run() {
    try {
      if (refusal_) std::rethrow_exception(refusal_);
      refuse_unmatched_self_transfers();
      run_calls();
      run_errands();
    } catch (...) {
      clear();
      throw;
    }
    clear();
  }

 private:
  // The vectors keep their room, so that a steady group allocates nothing.
  void clear() {
    calls_.clear();
    errands_.clear();
    uses_.clear();
    jobs_.clear();
    requests_.clear();
    refusal_ = nullptr;
  }

  // Nobody else could ever match them.
  void refuse_unmatched_self_transfers() {
    for (const Deferred& each : calls_) uses_.emplace_back(each.handle);
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      const Deferred& one = calls_[i];
      const int rank = uses_[i]->rank();
      if (is_collective(one.call.operation.call.kind) || one.call.operation.call.root != rank) continue;
      const auto how_many = [&](Kind kind) {
        return std::ranges::count_if(calls_, [&](const Deferred& other) {
          const Call& call = other.call.operation.call;
          return other.handle == one.handle && other.call.on_gpu == one.call.on_gpu && call.kind == kind &&
                 call.root == rank;
        });
      };
      if (how_many(Kind::send) != how_many(Kind::receive)) {
        fail(tuttiInvalidUsage,
             "peer is rank {} itself. Put each send to itself and the matching receive in one group, on one "
             "kind of memory.",
             rank);
      }
    }
  }

  void run_calls() {
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      Communicator& communicator = *uses_[i];
      const Checked& call = calls_[i].call;
      communicator.monitor().check();
      if (!call.on_gpu) continue;
      if (const std::optional<Error> failure = communicator.monitor().failure()) throw Error(*failure);
      communicator.note_gpu_call(call.operation.call);
      requests_.push_back({communicator.engine(), call.operation});
    }
    enqueue_on_gpus();
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      if (calls_[i].call.on_host)
        uses_[i]->start(calls_[i].call.operation, jobs_.emplace_back(Job{&*uses_[i]}).task);
    }
    finish(jobs_);
  }

  void enqueue_on_gpus() {
    try {
      if (!requests_.empty()) cuda::enqueue(requests_);
    } catch (const Error& error) {
      // A refusal launches nothing. After any other error some ranks may be running without the rest.
      if (error.code() == tuttiInvalidArgument || error.code() == tuttiInvalidUsage) throw;
      for (const tuttiComm::Use& communicator : uses_) communicator->monitor().fail_all(error);
      throw;
    }
  }

  void run_errands() {
    uses_.clear();
    if (errands_.empty()) return;
    // None starts until all have a thread, since each may wait for the others.
    std::vector<std::future<void>> others;
    std::promise<void> start;
    const std::shared_future<void> started = start.get_future();
    for (const Errand& errand : std::span(errands_).subspan(1)) {
      others.push_back(std::async(std::launch::async, [started, &errand] {
        started.get();
        errand();
      }));
    }
    start.set_value();
    errands_.front()();
    for (std::future<void>& other : others) other.get();
  }

  std::vector<Deferred> calls_;
  std::vector<Errand> errands_;
  std::exception_ptr refusal_;
  std::vector<tuttiComm::Use> uses_;  // one for each call
  std::vector<Job> jobs_;
  std::vector<cuda::Request> requests_;
};

thread_local Group group;

}  // namespace

void defer(tuttiComm* handle, const Checked& call) { group.add(handle, call); }
void defer(Errand errand) { group.add(std::move(errand)); }
void spoil_group() { group.spoil(); }

void end_group() {
  if (group_depth == 0) fail(tuttiInvalidUsage, "tuttiGroupEnd has no tuttiGroupStart on this thread.");
  if (--group_depth == 0) group.run();
}

}  // namespace tutti::api

tuttiResult_t tuttiGroupStart() {
  ++tutti::api::group_depth;
  return tuttiSuccess;
}

tuttiResult_t tuttiGroupEnd() { return tutti::api::guarded(__func__, tutti::api::end_group); }
