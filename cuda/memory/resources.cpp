#include "cuda/memory/resources.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "tutti/detail/os/thread.hpp"

namespace tutti::cuda {
namespace {

using namespace std::chrono_literals;

// How long a caller waits for a free, which one of the user's kernels may hold up.
constexpr auto kFreeTimeout = 200ms;
constexpr auto kSweepPeriod = 20ms;

template <typename Condition>
void wait_briefly(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kFreeTimeout;
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(100us);
}

// True if a blocking stream is being captured. Only the legacy stream reveals other streams' captures.
bool blocking_stream_captures() {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t result = cudaStreamIsCapturing(cudaStreamLegacy, &status);
  return !succeeded(result) && result == cudaErrorStreamCaptureImplicit;
}

// True if a free could now deadlock, or spoil a capture. CUDA does not say whether the wait inside a free
// spoils one.
bool forbids_frees(const DeviceResources& resources, bool despite_graphs) {
  const OnDevice scope(resources.device);
  const StreamOrder& order = resources.order;
  if (!order.idle() || order.in_open_capture() || blocking_stream_captures()) return true;
  // The kernels of a retired rank no longer wait, so its graphs cannot hold a free up.
  return !resources.retired && (despite_graphs ? order.may_replay_unseen() : order.in_graphs());
}

bool is_retired(const DeviceResources* resources) { return resources->retired; }

// True if no kernel, graph or peer uses the resources any longer. Call it with their GPU current.
bool can_delete(DeviceResources& resources) {
  return resources.retired && !resources.order.in_graphs() && resources.order.idle() &&
         resources.links.release();
}

class Reclaimer {
 public:
  // The instance is never destroyed, as its thread may be inside CUDA when the program ends.
  static Reclaimer& instance() {
    static auto* const reclaimer = new Reclaimer;
    return *reclaimer;
  }

  // Tracks new resources. Those of ended communicators are freed first, so that their memory can be reused.
  DeviceResourcesPtr add(std::unique_ptr<DeviceResources> resources) {
    std::unique_lock lock(mutex_);
    const bool any_ended = std::ranges::any_of(all_, is_retired);
    all_.push_back(resources.get());
    lock.unlock();
    if (any_ended) sweep_soon(true);
    return DeviceResourcesPtr(resources.release());
  }

  // Asks the thread to free what it can, and waits briefly. A live graph may be launched at any moment, so it
  // normally stops all freeing. `despite_graphs` overrules that, or else a program that keeps a graph could
  // run out of memory.
  void sweep_soon(bool despite_graphs) try {
    std::unique_lock lock(mutex_);
    despite_graphs_ = despite_graphs_ || despite_graphs;
    const std::uint64_t sweep_number = ++asked_;
    if (!running_) start_thread([this] { run(); }).detach();
    running_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, kFreeTimeout, [&] { return answered_ >= sweep_number; });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later call starts the thread
  }

  std::shared_lock<std::shared_mutex> hold_off() {
    std::shared_lock lock(launches_, std::try_to_lock);
    if (!lock) wait_briefly([&] { return lock.try_lock(); });
    return lock;
  }

 private:
  // This exit handler runs before CUDA's own, which were registered earlier.
  Reclaimer() {
    std::atexit([] {
      instance().exiting_ = true;
      wait_briefly([] { return !instance().sweeping_; });
    });
  }

  void run() {
    std::unique_lock lock(mutex_);
    const auto is_needed = [&] { return std::ranges::any_of(all_, is_retired); };
    while (is_needed() && !exiting_) {
      const std::uint64_t sweep_number = asked_;
      const bool despite_graphs = std::exchange(despite_graphs_, false);
      lock.unlock();
      sweeping_ = true;
      if (!exiting_) sweep(despite_graphs);
      sweeping_ = false;
      lock.lock();
      answered_ = sweep_number;
      changed_.notify_all();
      if (is_needed()) changed_.wait_for(lock, kSweepPeriod, [&] { return asked_ != sweep_number; });
    }
    answered_ = asked_;
    despite_graphs_ = false;
    running_ = false;
    changed_.notify_all();
  }

  // Only this thread deletes resources, so it can use them outside the mutex.
  void sweep(bool despite_graphs) try {
    const std::unique_lock no_launches(launches_);
    std::unique_lock lock(mutex_);
    const std::vector<DeviceResources*> all = all_;
    lock.unlock();

    for (const DeviceResources* resources : all) {
      if (forbids_frees(*resources, despite_graphs)) return;
    }
    for (DeviceResources* resources : all) {
      const OnDevice scope(resources->device);
      if (!can_delete(*resources)) continue;
      lock.lock();
      std::erase(all_, resources);
      lock.unlock();
      delete resources;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next sweep tries again
  }

  std::shared_mutex launches_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<DeviceResources*> all_;
  std::uint64_t asked_ = 0;
  std::uint64_t answered_ = 0;
  bool despite_graphs_ = false;
  bool running_ = false;
  // The sweep and the exit handler each set their own flag and then read the other's, so no sweep starts
  // after the handler.
  std::atomic<bool> sweeping_{false};
  std::atomic<bool> exiting_{false};
};

}  // namespace

DeviceResources::DeviceResources(const EngineOptions& options)
    : device(options.device),
      order(options.graph_mixing),
      links({options.allows_gpu_links, options.tuning.legacy_ipc == 0, options.allows_pinned_links}) {}

void DeferredFree::operator()(DeviceResources* resources) const {
  resources->blocks.close();
  resources->retired = true;
  Reclaimer::instance().sweep_soon(false);
}

DeviceResourcesPtr make_resources(const EngineOptions& options) {
  // This starts CUDA, whose exit handlers must be registered before the reclaimer's.
  auto resources = std::make_unique<DeviceResources>(options);
  return Reclaimer::instance().add(std::move(resources));
}

std::shared_lock<std::shared_mutex> hold_off_frees() { return Reclaimer::instance().hold_off(); }

}  // namespace tutti::cuda
