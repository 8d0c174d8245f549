#include "cuda/gpu_engine.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <tuple>

namespace tutti::cuda {
namespace {

std::uint64_t acquire(std::uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }
Call read_call(Header& header) { return call_in({acquire(header.first), acquire(header.second)}); }

}  // namespace

// A graph that outlives the communicator then ends at its first wait.
GpuEngine::~GpuEngine() { GpuEngine::stop(); }

void GpuEngine::launched(std::span<const Task> tasks) {
  if (!proxy_) return;
  for (const Task& task : tasks) {
    if (task.station == station_ && task.counted && task.last) counted_jobs_ += task.jobs;
  }
  proxy_->wake();
}

bool GpuEngine::kernels_may_run() const {
  if (std::atomic_ref(*stop_).load(std::memory_order_relaxed) != 0) return false;
  std::uint64_t ended = 0;
  for (KernelStatus& note : notes_) ended += acquire(note.ended);
  return ended < counted_jobs_ || order().in_graphs();
}

// The text is never freed, and there are only so many mixtures.
const char* GpuEngine::transport() const {
  std::vector<std::string_view> names = resources_->links.names();
  if (proxy_) std::ranges::copy(proxy_->transports(), std::back_inserter(names));
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names.empty() ? "none" : texts->insert(fmt::format("{}", fmt::join(names, "+"))).first->c_str();
}

// Tiling and protocol follow from the call alone, so ranks that agree on it agree on them.
Task GpuEngine::task_of(std::size_t program, const Call& call) const {
  const auto [blocks, widest] = shapes_[program];
  // Tiles shrink until every stripe has one, but not below what can go flagged.
  const std::uint64_t block = tiling_for(call, blocks, widest, geometry_.slot_bytes).block;
  const std::uint64_t even =
      round_up(block == 0 ? 1 : block, kCacheLine * geometry_.stripes) / geometry_.stripes;
  const std::uint64_t message = std::min<std::uint64_t>(even, geometry_.slot_bytes) * widest;
  const std::uint64_t room =
      std::clamp<std::uint64_t>(message, geometry_.flagged_bytes(), geometry_.slot_bytes);

  Task task;
  task.station = station_;
  task.program = programs_ + program;
  task.call = call;
  task.tiling = tiling_for(call, blocks, widest, room);
  if (call.count == 0 && is_collective(call.kind)) task.tiling.tiles = 0;
  task.flagged = task.tiling.pitch(0) * widest <= geometry_.flagged_bytes();
  task.jobs = std::clamp<std::uint64_t>(task.tiling.tiles, 1, geometry_.stripes);
  task.queue = queue_of(call);
  task.cursors = cursors_ + layout_.first_slot(task.queue);
  task.halted = halted_;
  task.counted = proxy_.has_value();
  return task;
}

Task GpuEngine::task_for(const Operation& operation) {
  const Call& call = operation.call;
  Task task;
  if (is_collective(call.kind)) {
    const Algorithm& algorithm = planner_->choose(call);
    last_algorithm_ = algorithm.name;
    task = task_of(
        first_program_[&algorithm - all_algorithms().data()] + (has_root(call.kind) ? call.root : 0), call);
    if (reduces(call.kind))
      task.reduction =
          reduction_for(call, operation.premultiplier, ranks_, algorithm.folds_once || ranks_ == 1);
  } else {
    task = task_of(queue_of(call), call);
  }
  task.input = operation.input;
  task.output = operation.output;
  return task;
}

Task GpuEngine::task_for_copy(std::byte* to, const std::byte* from, std::size_t bytes) const {
  const Call call{.count = bytes, .root = rank_, .kind = Kind::send};
  Task task = task_of(queue_of(call), call);
  task.input = from;
  task.output = to;
  task.flagged = false;
  return task;
}

// A disagreement comes first; then a collective's wait, which the ranks can compare; then the oldest wait.
EngineStatus GpuEngine::kernels_status() const {
  EngineStatus chosen;
  const auto precedence = [](const EngineStatus& status) {
    return std::tuple(status.state == EngineStatus::State::fine, !is_collective(status.call.kind),
                      status.wait);
  };
  for (KernelStatus& note : notes_) {
    const std::uint64_t state = acquire(note.state);
    if (state == KernelStatus::kFine) continue;
    EngineStatus seen{
        state == KernelStatus::kMismatch ? EngineStatus::State::mismatch : EngineStatus::State::waiting,
        static_cast<int>(acquire(note.peer)),
        read_call(note.call),
        read_call(note.theirs),
        state,
        acquire(note.heartbeats)};
    if (state == KernelStatus::kMismatch) return seen;
    if (acquire(note.state) == state && precedence(seen) < precedence(chosen)) chosen = seen;
  }
  return chosen;
}

EngineStatus GpuEngine::status() const { return proxy_ ? proxy_->amend(kernels_status()) : kernels_status(); }

std::optional<Call> GpuEngine::latest() const {
  const Header header{acquire(notes_[0].latest.first), acquire(notes_[0].latest.second)};
  const Call call = call_in(header);
  return stamps(header, call.number) ? std::optional(call) : std::nullopt;
}

void GpuEngine::stop() { std::atomic_ref(*stop_).store(1, std::memory_order_relaxed); }

bool GpuEngine::idle() {
  const OnDevice scope(device());
  return order().idle() && deliver(std::chrono::milliseconds(50));
}

bool GpuEngine::deliver(std::chrono::milliseconds limit) { return !proxy_ || proxy_->flush(limit); }

}  // namespace tutti::cuda
