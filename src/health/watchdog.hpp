// Makes sure that every wait can end: keeps one rank's slot, notices deaths, departures and disagreements,
// and holds the error that has failed the communicator.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "cuda/engine.hpp"
#include "src/health/status_query.hpp"
#include "src/health/status_table.hpp"
#include "src/health/suspicion.hpp"

namespace tutti {

class Watchdog {
 public:
  // Makes the rank present in the slot that it has claimed, and starts the thread that watches the others.
  Watchdog(const StatusTable& table, int rank, const Settings& settings);
  ~Watchdog();

  // Throws the communicator's failure, if it has one.
  void check() {
    if (failed_.load(std::memory_order_relaxed) || table_.failed()) [[unlikely]]
      throw_failure();
  }
  // Also asks the GPU.
  std::optional<Error> failure();
  // Whether the user has been told of a failure.
  [[nodiscard]] bool reported() const { return *reported_; }
  // For a request, which may tell the user later and outlive the communicator.
  [[nodiscard]] const std::shared_ptr<std::atomic<bool>>& report_flag() const { return reported_; }

  // Fails every rank, unless this one has left, when its links are shut. Returns the communicator's failure,
  // which may be an earlier one.
  Error fail_all(const Error& error);
  // These two fail this rank alone. Its peers fail only if they wait for it.
  void abort();
  void revoke();
  [[nodiscard]] bool revoked() const { return revoked_; }
  [[nodiscard]] bool aborted() const { return aborted_; }
  // Tells the peers that nothing more will come.
  void leave() const { table_.mark(rank_, RankState::left); }
  StatusQuery& roll() { return roll_; }

  // The engine's kernels are watched until this is called with null. Meanwhile a failure is printed, once for
  // all ranks of this process that have that `family`, and then stops the kernels unless they follow NCCL.
  void watch(cuda::Engine* engine, std::uint64_t comm_hash = 0);
  // From now on a failure stops the kernels, even if they follow NCCL.
  void release_streams();
  // Undoes that, unless the communicator has failed.
  void hold_streams_again();

  // Whether nothing more will come from it. A link over a network reports a departure itself, after its data.
  [[nodiscard]] bool has_quit(int peer, bool by_shared_memory) const {
    return table_.state(peer) == RankState::revoked ||
           (by_shared_memory && table_.state(peer) > RankState::revoked);
  }
  // The error of a call that needs such a peer, or whose link has been lost for that reason.
  Error desertion(const Call& call, int peer, std::string_view loss = "");

 private:
  struct GpuWait {
    std::uint64_t wait = 0;
    WaitTimer timer{};
    int departed = -1;  // a wait for several peers moves from one to the next
    std::uint64_t heartbeats_at_departure = 0;
    Debounce revocation{};
    std::optional<FailureSuspicion> inquest{};
  };

  [[noreturn]] void throw_failure();

  [[nodiscard]] bool has_left() const { return table_.state(rank_) >= RankState::left; }
  void keep_watch(const std::stop_token& stop);
  void look_for_deaths() const;
  void compare_histories() const;
  void watch_gpu();
  bool is_to_blame_for_loss(const cuda::EngineStatus& status);
  // These need the mutex held.
  Error desertion_held(const Call& call, int peer, std::string_view loss);
  void gather_news();
  void record(const Error& error);
  void end_calls(const Error& error);
  void note_failure(const Error& error);
  void note_report();
  void fail_gpu_calls();

  const StatusTable& table_;
  const int rank_;
  const Settings& settings_;
  std::atomic<bool> failed_{false};  // orders nothing: the mutex guards the error itself
  const std::shared_ptr<std::atomic<bool>> reported_ =
      std::make_shared<std::atomic<bool>>(false);  // orders nothing
  std::atomic<bool> revoked_{false};               // orders nothing
  std::atomic<bool> aborted_{false};               // orders nothing

  StatusQuery roll_;

  std::mutex mutex_;
  std::condition_variable_any sleep_;
  std::optional<Error> failure_;
  cuda::Engine* engine_ = nullptr;
  std::uint64_t comm_hash_ = 0;
  bool holds_streams_ = settings_.follows_nccl;  // after a failure
  std::optional<GpuWait> gpu_wait_;
  std::jthread watcher_;
};

}  // namespace tutti
