#include "cuda/gpu_engine.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <tuple>

namespace tutti::cuda {
namespace {

template <typename Word>
Word acquire(Word& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}
Call read_call(Header& header) { return call_in({acquire(header.first), acquire(header.second)}); }

}  // namespace

// Sets the stop flag, so that a graph that outlives the communicator ends at its first wait.
GpuEngine::~GpuEngine() { GpuEngine::stop(); }

void GpuEngine::launched(std::span<const Task> tasks) {
  if (!proxy_) return;
  for (const Task& task : tasks) {
    if (task.comm == comm_ && task.counted && task.last) ++counted_launches_;
  }
  proxy_->wake();
}

bool GpuEngine::kernels_may_run() const {
  if (std::atomic_ref(*stop_).load(std::memory_order_relaxed) != 0) return false;
  std::uint32_t ended = 0;
  for (int queue = 0; queue < queue_count(ranks_); ++queue)
    ended += acquire(statuses_[first_slot_of(queue, geometry_)].counted_launches);
  return ended != counted_launches_ || order().in_graphs();
}

// The returned text is never freed. There are few combinations of transports, so little memory is kept.
const char* GpuEngine::transport() const {
  std::vector<std::string_view> names = resources_->links.names();
  if (proxy_) std::ranges::copy(proxy_->transports(), std::back_inserter(names));
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names.empty() ? "none" : texts->insert(fmt::format("{}", fmt::join(names, "+"))).first->c_str();
}

Task GpuEngine::task_for(const Operation& operation, std::vector<UnevenBlock>& blocks) {
  const Call& call = operation.call;
  Task task;
  if (is_collective(call.kind)) {
    const Algorithm& algorithm = planner_->choose(call, operation.uneven != nullptr);
    last_algorithm_ = algorithm.name;
    task = tasks_->collective(call, algorithm, operation.premultiplier);
    if (operation.uneven) tasks_->make_uneven(task, call, algorithm, *operation.uneven, blocks);
  } else {
    task = tasks_->transfer(call);
  }
  task.counted = proxy_.has_value();
  // The small-message path cannot mix protocols, as a call with proxied peers may.
  if (proxy_) task.small = {};
  task.input = operation.input;
  task.output = operation.output;
  return task;
}

Task GpuEngine::task_for_copy(std::byte* to, const std::byte* from, std::size_t bytes) const {
  Task task = tasks_->copy(bytes);
  task.input = from;
  task.output = to;
  return task;
}

// The most important status among the jobs: a mismatch, else a collective's wait, which the ranks can
// compare, else the oldest wait.
EngineStatus GpuEngine::kernels_status() const {
  EngineStatus chosen;
  const auto precedence = [](const EngineStatus& status) {
    return std::tuple(status.state == EngineStatus::State::fine, !is_collective(status.call.kind),
                      status.wait);
  };
  for (KernelStatus& job : statuses_) {
    const std::uint64_t state = acquire(job.state);
    if (state == KernelStatus::kFine) continue;
    EngineStatus seen{
        state == KernelStatus::kMismatch ? EngineStatus::State::mismatch : EngineStatus::State::waiting,
        static_cast<int>(acquire(job.peer)),
        read_call(job.call),
        read_call(job.theirs),
        state,
        acquire(job.heartbeats)};
    if (acquire(job.state) != state) continue;
    if (state == KernelStatus::kMismatch) return seen;
    if (precedence(seen) < precedence(chosen)) chosen = seen;
  }
  return chosen;
}

EngineStatus GpuEngine::status() const { return proxy_ ? proxy_->amend(kernels_status()) : kernels_status(); }

std::optional<Call> GpuEngine::latest() const {
  const Header header{acquire(statuses_[0].latest.first), acquire(statuses_[0].latest.second)};
  const Call call = call_in(header);
  return has_tag(header, call.number) ? std::optional(call) : std::nullopt;
}

void GpuEngine::stop() { std::atomic_ref(*stop_).store(1, std::memory_order_relaxed); }

bool GpuEngine::idle() {
  const OnDevice scope(device());
  return order().idle() && deliver(std::chrono::milliseconds(50));
}

void GpuEngine::await_replays() {
  if (!order().may_replay_unseen()) return;
  const OnDevice scope(device());
  if (order().in_open_capture()) return;
  const cudaError_t result = cudaDeviceSynchronize();
  if (result != cudaErrorCudartUnloading) check(result, "wait for the replays of a graph");
}

bool GpuEngine::deliver(std::chrono::milliseconds limit) { return !proxy_ || proxy_->flush(limit); }

}  // namespace tutti::cuda
