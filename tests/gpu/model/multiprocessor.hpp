// A multiprocessor (SM) that runs one block: its schedulers choose which warp issues, and when.
#pragma once

#include <limits>
#include <string>

#include "tests/gpu/model/barriers.hpp"
#include "tests/gpu/model/execution.hpp"

namespace tutti::gpu_model {

class Multiprocessor {
 public:
  Multiprocessor(const Program& program, GlobalMemory& memory, const standin::Launch& launch, int block,
                 Cycle start);
  Multiprocessor(const Multiprocessor&) = delete;
  Multiprocessor& operator=(const Multiprocessor&) = delete;

  // Issues all that can be issued before `end`.
  void run_until(Cycle end);
  // Prints each instruction that this warp issues.
  void trace(int warp) { traced_warp_ = warp; }

  [[nodiscard]] bool finished() const { return exited_warps_ == warps_.size(); }
  [[nodiscard]] Cycle last_exit() const { return last_exit_; }
  [[nodiscard]] Cycle last_progress() const { return std::max(last_exit_, port_.last_store()); }
  // Says where the warps are.
  [[nodiscard]] std::string describe() const;

 private:
  static constexpr Cycle kNever = std::numeric_limits<Cycle>::max();
  static constexpr int kMostWarps = 32;

  // Warp w belongs to scheduler w % kSchedulers.
  struct Scheduler {
    Cycle issue_free = 0;
    std::array<Cycle, kPipes> pipe_free{};
    int next_warp = 0;
    Cycle next_issue = kNever;
  };

  // What the choice of a warp needs to know of its next instruction.
  struct Candidate {
    Cycle ready = kNever;
    Pipe pipe = Pipe::other;
  };

  void issue(Scheduler& scheduler);
  void update_candidate(Warp& warp);
  void choose_warp(int scheduler_number);
  void choose_all_warps();
  void print_trace(const Warp& warp, const Execution& execution);

  int gpu_;
  std::array<Scheduler, kSchedulers> schedulers_{};
  std::array<Candidate, kMostWarps> candidates_{};
  std::vector<Warp> warps_;
  std::size_t exited_warps_ = 0;
  Cycle last_exit_;
  int traced_warp_ = -1;
  Cycle last_traced_;
  Block block_;
  Barriers barriers_;
  MemoryPort port_;
};

}  // namespace tutti::gpu_model
