// Makes sure that every wait of one rank can end. On the control thread it looks for dead ranks on its host,
// runs the gossip, watches the rank's kernels and answers status queries. It also holds the rank's failure.
#pragma once

#include <atomic>

#include "cuda/engine.hpp"
#include "src/health/control_channels.hpp"
#include "src/health/gossip.hpp"
#include "src/health/wait_judge.hpp"

namespace tutti {

// Safe from any thread. The event loop's lock comes before this class's own.
class Watchdog {
 public:
  // What the watchdog needs of a communicator that is set up.
  struct Watched {
    cuda::Engine* engine = nullptr;
    std::function<bool()> all_delivered = [] { return false; };  // as WaitJudge takes it
  };

  // Makes the rank present, after it has claimed its place. Without a port it has no gossip.
  Watchdog(const StatusTable& table, int rank, const Settings& settings, EventLoop& loop,
           const std::shared_ptr<SharedPort>& port, const Secret& secret);
  ~Watchdog();

  void watch(Watched watched);
  [[nodiscard]] EventLoop& loop() const { return loop_; }
  OwnStatus& status() { return status_; }
  // It needs the event loop's lock, and is null without a port and after the goodbye.
  Gossip* gossip() { return gossip_ ? &*gossip_ : nullptr; }
  // True if another host has connected to this process, which may otherwise be able to dial only outward.
  [[nodiscard]] bool is_reachable() const;
  // Exchanges notices with the other hosts now, and not at the control thread's next round.
  void flush() const;

  // As WaitJudge::judge, for a host call.
  Seconds judge(const Wait& wait, WaitState& state, Time now);

  // Runs a change of the settings that the judge reads.
  void between_judgements(const std::function<void()>& change) {
    const std::lock_guard lock(mutex_);
    change();
  }

  // The one way to fail a communicator. It fails every rank, unless this one has left. Returns the
  // communicator's failure, which may be an earlier one.
  Error fail(const Error& error);
  // These two end this rank's calls alone. Its peers fail only if they wait for it.
  void abort();
  void revoke();
  [[nodiscard]] bool aborted() const { return aborted_; }
  [[nodiscard]] bool revoked() const { return revoked_; }

  // Throws the communicator's failure, if it has one.
  void check() {
    if (failed_.load(std::memory_order_relaxed) || table_.failed()) [[unlikely]]
      throw_failure();
  }
  // Unlike check(), this also asks the GPU.
  std::optional<Error> failure();
  // True if the user has been told of a failure.
  [[nodiscard]] bool reported() const { return *reported_; }
  // A request sets that flag, since it may tell the user later and outlive the communicator.
  [[nodiscard]] const std::shared_ptr<std::atomic<bool>>& report_flag() const { return reported_; }

  // True if a kernel cannot go on after a failure, and has not been stopped.
  [[nodiscard]] bool is_holding_stream();
  // A failure stops the kernels, unless they follow NCCL. From now on it stops those too.
  void release_streams();
  // Undoes that, unless the communicator has failed.
  void hold_streams_again();

  // Tells the peers that no more data will come.
  void leave();
  // Waits for the neighbours' hosts to have this rank's last notices, and ends the gossip. Without a limit it
  // waits as for a late rank, since a stopped neighbour that missed them would take this rank for dead.
  void say_goodbye(std::optional<Seconds> limit) noexcept;

 private:
  [[noreturn]] void throw_failure();
  void step(Time now);
  void hold_liveness_mutex();
  void await_goodbye(std::optional<Seconds> limit);
  // These need the mutex held.
  void tick();
  void watch_gpu();
  void compare_with_next_rank();
  void look_for_failure();
  void fail_locked(const Error& error);
  void set_failure(const Error& error);
  void fail_gpu_calls();

  // These order nothing. The mutex guards the error itself.
  std::atomic<bool> failed_{false};
  std::atomic<bool> revoked_{false};
  std::atomic<bool> aborted_{false};
  std::atomic<bool> gossips_{false};
  const std::shared_ptr<std::atomic<bool>> reported_ = std::make_shared<std::atomic<bool>>(false);

  const StatusTable& table_;
  const int rank_;
  const Settings& settings_;
  EventLoop& loop_;
  OwnStatus status_;

  std::mutex mutex_;
  std::optional<Error> failure_;
  Watched watched_;
  bool holds_streams_ = settings_.follows_nccl;
  WaitJudge judge_{status_, settings_};
  std::optional<WaitState> gpu_wait_;
  std::uint64_t gpu_wait_number_ = 0;
  std::uint64_t compared_ = 0;  // the fingerprints of the last comparison

  // The event loop's lock guards the rest.
  bool holds_liveness_mutex_ = false;
  bool ending_ = false;
  std::int64_t tick_ = 0;
  std::optional<ControlChannels> channels_;
  std::optional<Gossip> gossip_;
  std::optional<EventLoop::Task> task_;
};

}  // namespace tutti
