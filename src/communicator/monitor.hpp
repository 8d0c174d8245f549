// Makes sure that every wait can end: keeps one rank's seat, notices deaths, departures and disagreements,
// and holds the error that has failed the communicator.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "cuda/engine.hpp"
#include "src/board/board.hpp"
#include "src/board/inquest.hpp"
#include "src/board/roll.hpp"

namespace tutti {

class Monitor {
 public:
  // Makes the rank present in the seat that it has claimed, and starts the thread that watches the others.
  Monitor(const Board& board, int rank, const Settings& settings);
  ~Monitor();

  // Throws the communicator's failure, if it has one.
  void check() {
    if (failed_.load(std::memory_order_relaxed) || board_.failed()) [[unlikely]]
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
  void leave() const { board_.mark(rank_, Presence::left); }
  Roll& roll() { return roll_; }

  // The engine's kernels are watched until this is called with null. Meanwhile a failure is printed, once for
  // all ranks of this process that have that `family`, and then stops the kernels unless they follow NCCL.
  void watch(cuda::Engine* engine, std::uint64_t family = 0);
  // From now on a failure stops the kernels, even if they follow NCCL.
  void release_streams();
  // Undoes that, unless the communicator has failed.
  void hold_streams_again();

  // Whether nothing more will come from it. A link over a network reports a departure itself, after its data.
  [[nodiscard]] bool has_quit(int peer, bool by_shared_memory) const {
    return board_.presence(peer) == Presence::revoked ||
           (by_shared_memory && board_.presence(peer) > Presence::revoked);
  }
  // The error of a call that needs such a peer, or whose link has been lost for that reason.
  Error desertion(const Call& call, int peer, std::string_view loss = "");

 private:
  struct GpuWait {
    std::uint64_t wait = 0;
    Patience patience{};
    int departed = -1;  // a wait for several peers moves from one to the next
    std::uint64_t heartbeats_at_departure = 0;
    Grace revocation{};
    std::optional<Inquest> inquest{};
  };

  [[noreturn]] void throw_failure();

  [[nodiscard]] bool has_left() const { return board_.presence(rank_) >= Presence::left; }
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

  const Board& board_;
  const int rank_;
  const Settings& settings_;
  std::atomic<bool> failed_{false};  // orders nothing: the mutex guards the error itself
  const std::shared_ptr<std::atomic<bool>> reported_ =
      std::make_shared<std::atomic<bool>>(false);  // orders nothing
  std::atomic<bool> revoked_{false};               // orders nothing
  std::atomic<bool> aborted_{false};               // orders nothing

  Roll roll_;

  std::mutex mutex_;
  std::condition_variable_any sleep_;
  std::optional<Error> failure_;
  cuda::Engine* engine_ = nullptr;
  std::uint64_t family_ = 0;
  bool holds_streams_ = settings_.follows_nccl;  // after a failure
  std::optional<GpuWait> gpu_wait_;
  std::jthread watcher_;
};

}  // namespace tutti
