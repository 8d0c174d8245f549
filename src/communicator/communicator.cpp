#include "src/communicator/communicator.hpp"

namespace tutti {

Error Communicator::fail(const Error& error) {
  Error failure = watchdog().fail(error);
  table().slot(rank_).has_given_up = true;
  if (ConnectionManager* connections = links_ ? links_->connections() : nullptr)
    connections->revoke_user_buffers();
  watchdog().flush();
  return failure;
}

Route Communicator::last_route() const {
  if (last_was_on_gpu_) return {engine_->last_algorithm(), engine_->transport()};
  const Algorithm* algorithm = last_host_algorithm_;
  return algorithm && links_ ? Route{algorithm->name, links_->names()} : Route{};
}

[[gnu::noinline]] bool Communicator::start_task(const Operation& operation, host::FastPath::Stop stop) {
  const Call& call = operation.call;
  // An empty send still travels, so that its receive can differ; on a GPU communicator the kernel carries it.
  // So do the blocks of an empty all-to-all with pairwise counts.
  const bool travels_empty = !is_collective(call.kind) || has_pairwise_counts(call);
  if (call.count == 0 && (!travels_empty || (engine_ && call.tagged == 0))) return true;
  note_algorithm(executor().start(operation, calls_.add(), stop));
  const bool is_done = !executor().ended().empty();
  collect_ended();
  return is_done;
}

void Communicator::collect_ended() {
  for (host::Task* task : executor().ended()) calls_.end(*task);
  executor().ended().clear();
  counts().set_oldest_queued(executor().oldest_queued());
}

void Communicator::finish_calls() {
  Communicator* const self = this;
  progress({&self, 1});
}

void Communicator::note_gpu_call(const Operation& operation, bool captured) {
  const Call& call = operation.call;
  counts().count_gpu_call(operation, captured);
  if (is_collective(call.kind) && call.count > 0) last_was_on_gpu_.store(true, std::memory_order_relaxed);
  if (trace_) trace_->enqueued(call);
}

Seconds Communicator::estimate(const Operation& operation, bool on_gpu) {
  Planner& planner = on_gpu ? engine_->planner() : executor().planner();
  return std::chrono::duration<double, std::nano>(
      planner.nanoseconds(operation.call, operation.uneven != nullptr, rank_));
}

void Communicator::settle() {
  poll_until([&](Seconds) { return !at_work() || watchdog().failure(); });
  watchdog().flush();
  if (const std::optional<Error> failure = watchdog().failure()) throw Error(*failure);
}

}  // namespace tutti
