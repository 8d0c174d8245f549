// One rank of one communicator.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "cuda/engine.hpp"
#include "src/bootstrap/unique_id.hpp"
#include "src/communicator/call_counts.hpp"
#include "src/communicator/link_table.hpp"
#include "src/communicator/progress_thread.hpp"
#include "src/host/executor.hpp"

namespace tutti {

class Bootstrap;

// An operator made by tuttiRedOpCreatePreMulSum.
struct Premultiplier {
  DataType type;
  Factor factor;
};

struct Route {
  const char* algorithm = "none";
  const char* transport = "none";
};

class Communicator {
 public:
  // Returns when all ranks have joined.
  Communicator(const BootstrapHandle& handle, int rank, int ranks, Settings settings);
  ~Communicator();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Secret& secret() const { return secret_; }
  [[nodiscard]] Route last_route() const;
  [[nodiscard]] host::CpuPressure cpu_pressure() const { return crowding_->pressure(); }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  // Init has made all of these.
  [[nodiscard]] const StatusTable& table() const { return *table_; }
  Watchdog& watchdog() { return *watchdog_; }
  LinkTable& links() { return *links_; }
  host::Executor& executor() { return *executor_; }
  CallCounts& counts() { return *counts_; }
  ProgressThread& progress_thread() { return *progress_thread_; }
  PendingCalls& calls() { return calls_; }
  [[nodiscard]] Doorbell& doorbell() const { return table().doorbells()[rank_]; }
  std::byte* spare_byte() { return &spare_byte_; }  // for barriers
  // The result is null unless every rank has a GPU.
  [[nodiscard]] cuda::Engine* engine() const { return engine_.get(); }
  // Whether calls on ordinary host memory go to the GPU too.
  [[nodiscard]] bool enqueues_pageable_memory() const { return enqueues_pageable_memory_; }
  std::unordered_map<int, Premultiplier>& premultipliers() { return premultipliers_; }
  GrowIds& grow_ids() { return grow_ids_; }

  // Numbers a call on host memory, and takes it as far as the fast path goes with that many polls of each
  // peer. Returns true if it is done; otherwise it is among the pending calls.
  [[gnu::always_inline]] bool start(Operation& operation, int polls) {
    watchdog().check();
    counts().number(operation);
    try {
      host::FastPath::Stop stop;
      const host::Plan* plan = operation.call.count > 0
                                   ? executor().try_fast_path(operation, {cpu_pressure(), polls}, stop)
                                   : nullptr;
      if (!plan) return start_task(operation, stop);
      note_algorithm(plan->algorithm);
      return true;
    } catch (const std::exception&) {
      throw fail_with_current_exception(*this);  // it has its number, so the peers would wait for it
    }
  }
  // Returns when the pending calls are done.
  void finish_calls();
  // As Executor::advance.
  bool advance() {
    const bool moved = executor().advance();
    if (moved) collect_ended();
    return moved;
  }
  // Notes a call that has been enqueued on the GPU, or captured into a graph.
  void note_gpu_call(const Operation& operation, bool captured);

  void set_timeout(int milliseconds) {
    watchdog().between_judgements([&] { settings_.set_timeout(milliseconds); });
  }

  // Returns the cost model's time for a call.
  [[nodiscard]] Seconds estimate(const Operation& operation, bool on_gpu);

  // Fails the communicator through its watchdog, takes the user's buffers back from peers and devices, and
  // tells the other hosts at once.
  Error fail(const Error& error);

  // True while calls go on in the background or on the GPU. Any thread may ask.
  [[nodiscard]] bool at_work() const { return progress_thread_->busy() || (engine_ && !engine_->idle()); }
  // Waits for those calls, and throws if the communicator has failed.
  void settle();
  void finalize() { finalized_ = true; }
  [[nodiscard]] bool finalized() const { return finalized_; }

  // Destroy calls this. It settles, compares this rank's calls with its peers', and waits until what it has
  // sent has arrived. It throws if the ranks disagree, or a message is lost.
  void end();
  // This is tuttiCommLeave.
  void leave(bool waits);
  // Exit calls these three in order, from any thread. A peer may be waiting for this process on another
  // communicator, so all of them stop sending before any waits.
  void end_kernels_at_exit();
  void start_exit();
  void finish_exit();

 private:
  void init(const BootstrapHandle& handle, Bootstrap& bootstrap, const WaitTimer& age);
  void init_gpu();
  bool start_task(const Operation& operation, host::FastPath::Stop stop);
  void collect_ended();
  void note_algorithm(const Algorithm* algorithm) {
    if (!algorithm) return;
    last_host_algorithm_.store(algorithm, std::memory_order_relaxed);
    last_was_on_gpu_.store(false, std::memory_order_relaxed);
  }
  std::vector<std::pair<int, Link*>> network_links();
  void refuse_unreceived();
  void await_gpu_delivery();
  void stop_sending();
  void await_delivery(const std::function<void()>& meanwhile);
  bool is_known_to_have_failed();
  void report_at_exit(const std::function<void()>& wait);
  void say_goodbye();

  const Secret secret_;
  const int rank_;
  const int ranks_;
  Settings settings_;
  // Init makes these in order.
  std::optional<shm::Segment> segment_;
  std::optional<StatusTable> table_;
  std::optional<Watchdog> watchdog_;
  Layout layout_;
  std::optional<LinkTable> links_;
  std::optional<host::Crowding> crowding_;
  std::optional<host::Trace> trace_;
  std::optional<host::Executor> executor_;
  std::optional<CallCounts> counts_;
  PendingCalls calls_;
  std::unique_ptr<cuda::Engine> engine_;
  bool enqueues_pageable_memory_ = false;

  std::byte spare_byte_{};
  std::unordered_map<int, Premultiplier> premultipliers_;
  GrowIds grow_ids_;
  // These order nothing.
  std::atomic<const Algorithm*> last_host_algorithm_ = nullptr;
  std::atomic<bool> last_was_on_gpu_ = false;
  std::atomic<bool> finalized_ = false;
  const std::shared_ptr<ProgressThread> progress_thread_ = std::make_shared<ProgressThread>(*this);
};

}  // namespace tutti
