#include "src/communicator/communicator.hpp"

#include <thread>

#include "src/communicator/setup.hpp"

namespace tutti {

Communicator::Communicator(const Ticket& ticket, int rank, int ranks, Settings settings)
    : secret_(ticket.secret),
      rank_(rank),
      ranks_(ranks),
      settings_(std::move(settings)),
      assembly_(ticket, rank, ranks, settings_),
      router_(assembly_, secret_, rank, settings_),
      executor_(router_, rank, assembly_.layout(), router_.shares_memory(), settings_.terms.preferences),
      pairs_(ranks) {
  connect_gpus();
  if (settings_.debug) {
    say(settings_,
        fmt::format("{} of {} is ready: host memory by {}, GPU memory by {}{}", board().who(rank), ranks,
                    router_.switchboard() ? "the network" : "shm", engine_ ? engine_->transport() : "nothing",
                    crowded() ? "; ranks outnumber cores" : ""));
  }
}

Communicator::~Communicator() { monitor().watch(nullptr); }

void Communicator::leave() {
  if (engine_) engine_->deliver(std::chrono::seconds(2));
  monitor().leave();
  if (Switchboard* switchboard = router_.switchboard()) switchboard->leave();
}

void Communicator::connect_gpus() {
  const Terms& terms = settings_.terms;
  if (!board().all_have_gpus() || (!terms.allows_cuda_ipc && terms.networks == 0)) return;
  try {
    Setup colleagues(*this);
    engine_ = cuda::make_engine(colleagues, {*settings_.device, settings_.max_blocks, terms.preferences,
                                             assembly_.layout(), terms.allows_cuda_ipc});
  } catch (const Error& error) {
    throw monitor().fail_all(error);
  }
  monitor().watch(engine_.get());
}

Route Communicator::last_route() const {
  if (last_was_on_gpu_) return {engine_->last_algorithm(), engine_->transport()};
  return last_host_algorithm_ ? Route{last_host_algorithm_->name, router_.names()} : Route{};
}

std::uint32_t Communicator::take_number(const Call& call) {
  if (is_collective(call.kind)) return ++collectives_;
  PairNumbers& pair = pairs_[call.root];
  return ++(call.kind == Kind::send ? pair.sends : pair.receives);
}

void Communicator::start(Operation operation, host::Task& task) {
  Call& call = operation.call;
  call.number = take_number(call);
  if (is_collective(call.kind)) board().seat(rank_).history[call.number % Seat::kHistory].post(call);
  // An empty send still travels, so that its receive can differ; on a GPU communicator the kernel carries it.
  if (call.count == 0 && (is_collective(call.kind) || engine_)) return;
  if (const Algorithm* algorithm = executor_.start(operation, task)) {
    last_host_algorithm_ = algorithm;
    last_was_on_gpu_ = false;
  }
}

void Communicator::note_gpu_call(const Call& call) {
  if (is_collective(call.kind) && call.count > 0) last_was_on_gpu_ = true;
}

void Communicator::finalize() {
  finalized_ = true;
  while (engine_ && !engine_->idle()) {
    monitor().check();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  if (const std::optional<Error> failure = monitor().failure()) throw Error(*failure);
}

}  // namespace tutti
