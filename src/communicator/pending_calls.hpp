#pragma once

#include <list>
#include <memory>

#include "src/health/wait_judge.hpp"
#include "src/host/task.hpp"

namespace tutti {

class Request;

// A call on host memory that has begun and not ended.
struct PendingCall : host::Task {
  std::unique_ptr<WaitState> wait;  // made at the first review, which most calls never have
  std::uint64_t moves_before_wait = 0;
  std::uint64_t tries = 0;
  std::shared_ptr<Request> request;  // set if the call goes on in the background
  std::list<PendingCall>::iterator self;
};

// A communicator's pending calls, oldest first. Each stays at one address, as the executor needs.
class PendingCalls {
 public:
  using List = std::list<PendingCall>;

  PendingCall& add() {
    if (spare_.empty()) spare_.emplace_back();
    calls_.splice(calls_.end(), spare_, spare_.begin());
    PendingCall& call = calls_.back();
    std::destroy_at(&call);
    new (&call) PendingCall;  // unlike `PendingCall()`, this does not first zero it all
    call.self = std::prev(calls_.end());
    return call;
  }
  // A call in the background then waits for take_ended(). Any other is reused, so that a steady group
  // allocates nothing.
  void end(host::Task& task) {
    auto& call = static_cast<PendingCall&>(task);
    List& to = call.request ? ended_ : spare_;
    to.splice(call.request ? to.end() : to.begin(), calls_, call.self);
  }
  // Only a communicator that has failed may do this, since its executor still points to the calls.
  void end_all() { ended_.splice(ended_.end(), calls_); }
  [[nodiscard]] bool has_ended() const { return !ended_.empty(); }
  List take_ended() { return std::exchange(ended_, {}); }

  [[nodiscard]] bool empty() const { return calls_.empty(); }
  List& all() { return calls_; }

 private:
  List calls_;
  List ended_;
  List spare_;
};

}  // namespace tutti
