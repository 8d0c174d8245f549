#include "tests/gpu/model/barriers.hpp"

#include "tests/gpu/model/timing.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {

void Barriers::account_for(Warp& warp) {
  if (warp.status() == Warp::Status::exited) {
    --live_warps_;
    for (Barrier& barrier : barriers_) {
      if (barrier.threads == 0) barrier.last_arrival = std::max(barrier.last_arrival, warp.ready);
      open_if_complete(barrier);
    }
    return;
  }
  const Arrival& arrival = warp.arrival;
  Barrier& barrier = barriers_.at(arrival.barrier);
  if (arrival.threads % kLanes != 0)
    fail(tuttiInternalError, "a barrier for {} threads is not for whole warps", arrival.threads);
  if (barrier.arrived_warps++ > 0 && barrier.threads != arrival.threads)
    fail(tuttiInternalError, "warps expect {} and {} threads at barrier {}", barrier.threads, arrival.threads,
         arrival.barrier);
  barrier.threads = arrival.threads;
  barrier.any_vote = barrier.any_vote || arrival.votes != 0;
  barrier.all_votes = barrier.all_votes && arrival.votes == warp.alive();
  barrier.last_arrival = std::max(barrier.last_arrival, warp.ready);
  if (arrival.waits)
    barrier.waiting.push_back(&warp);
  else
    warp.leave_barrier();
  open_if_complete(barrier);
}

void Barriers::open_if_complete(Barrier& barrier) const {
  if (barrier.arrived_warps < (barrier.threads == 0 ? live_warps_ : barrier.threads / kLanes)) return;
  for (Warp* warp : barrier.waiting) {
    warp->barrier_outcome = warp->arrival.needs_all_votes ? barrier.all_votes : barrier.any_vote;
    warp->ready = barrier.last_arrival + kBarrierCycles;
    warp->leave_barrier();
  }
  barrier.waiting.clear();
  barrier.arrived_warps = 0;
  barrier.any_vote = false;
  barrier.all_votes = true;
}

}  // namespace tutti::gpu_model
