// One rank of one communicator.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "cuda/engine.hpp"
#include "src/communicator/call_counts.hpp"
#include "src/communicator/link_table.hpp"
#include "src/communicator/progress_thread.hpp"
#include "src/host/executor.hpp"

namespace tutti {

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
  Communicator(const BootstrapHandle& ticket, int rank, int ranks, Settings settings);
  ~Communicator();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Secret& secret() const { return secret_; }
  [[nodiscard]] Route last_route() const;
  // The same for all ranks of the communicator, and never 0.
  [[nodiscard]] std::uint64_t comm_hash() const { return comm_hash_; }
  Watchdog& watchdog() { return bootstrap_.watchdog(); }
  StatusQuery& roll() { return watchdog().roll(); }
  [[nodiscard]] const StatusTable& table() const { return bootstrap_.table(); }
  [[nodiscard]] host::CpuPressure cpu_pressure() const { return bootstrap_.cpu_pressure(); }
  [[nodiscard]] const Layout& layout() const { return bootstrap_.layout(); }
  LinkTable& links() { return links_; }
  host::Executor& executor() { return executor_; }
  ProgressThread& progress_thread() { return progress_thread_; }
  std::byte* spare_byte() { return &spare_byte_; }  // for barriers
  // Null unless every rank has a GPU.
  [[nodiscard]] cuda::Engine* engine() const { return engine_.get(); }
  // Whether calls on ordinary host memory go to the GPU too.
  [[nodiscard]] bool enqueues_pageable_memory() const { return enqueues_pageable_memory_; }
  std::unordered_map<int, Premultiplier>& premultipliers() { return premultipliers_; }

  // Numbers a call on host memory and fills in its task, which is done at once if nothing is to move.
  void start(Operation operation, host::Task& task);
  // Numbers a call on host memory, and returns when it is done.
  void run(Operation& operation);
  // Notes a call that has been enqueued on the GPU, or captured into a graph.
  void note_gpu_call(const Call& call, bool captured);

  // Whether this rank has begun its side of another rank's host call.
  [[nodiscard]] bool has_matched(int peer, const Call& theirs) const {
    return counts_.has_begun(peer, theirs);
  }
  // The cost model's time for a call.
  [[nodiscard]] Seconds estimate(const Operation& operation, bool on_gpu);

  // As Watchdog::fail_all, and tells the other hosts at once.
  Error fail(const Error& error);
  void exchange_news();
  void flush_trace();

  // Whether calls go on in the background or on the GPU. From any thread.
  [[nodiscard]] bool at_work() const { return progress_thread_.busy() || (engine_ && !engine_->idle()); }
  // Waits for those, and throws if the communicator has failed.
  void settle();
  void finalize() { finalized_ = true; }
  [[nodiscard]] bool finalized() const { return finalized_; }

  // For destroy. Settles, compares this rank's calls with its peers', and waits until what it has sent has
  // arrived. Throws if the ranks disagree, or a message is lost.
  void end();
  // For tuttiCommLeave.
  void leave(bool waits);
  // For exit, from any thread. A peer may be waiting for this process on another communicator, so all of them
  // stop sending before any waits.
  void start_exit();
  void finish_exit();

 private:
  void run_general(const Operation& operation, host::FastPath::Stop stop);
  void resume(const Operation& operation, host::Task& task, host::FastPath::Stop stop);
  void note_algorithm(const Algorithm* algorithm);
  void set_up();
  std::vector<std::pair<int, Link*>> network_links();
  void refuse_unreceived();
  void await_gpu_delivery();
  void stop_sending();
  void await_delivery(const std::function<void()>& meanwhile);
  bool is_known_to_have_failed();
  void report_at_exit(const std::function<void()>& wait);
  void say_goodbye();

  const Secret secret_;
  const std::uint64_t comm_hash_ = digest_of(secret_.public_name()) | 1;
  const int rank_;
  const int ranks_;
  Settings settings_;
  Bootstrap bootstrap_;
  LinkTable links_;
  std::optional<host::Trace> trace_;
  host::Executor executor_;
  std::unique_ptr<cuda::Engine> engine_;
  bool enqueues_pageable_memory_ = false;

  CallCounts counts_{bootstrap_, rank_};
  std::byte spare_byte_{};
  std::unordered_map<int, Premultiplier> premultipliers_;
  // These order nothing.
  std::atomic<const Algorithm*> last_host_algorithm_ = nullptr;
  std::atomic<bool> last_was_on_gpu_ = false;
  std::atomic<bool> finalized_ = false;
  ProgressThread progress_thread_{*this};  // last, as its thread uses the rest
};

}  // namespace tutti
