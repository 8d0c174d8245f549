// A warp's registers, and the divergence and reconvergence of its lanes.
#pragma once

#include <bit>
#include <vector>

#include "tests/gpu/model/instruction.hpp"

namespace tutti::gpu_model {

// What a warp's BAR instruction asks of the block's named barriers.
struct Arrival {
  int barrier = 0;
  int threads = 0;  // 0 for all that have not exited
  bool waits = true;
  bool needs_all_votes = false;  // the vote is an AND, and not an OR
  Mask votes = 0;
};

// The lanes that are at the same instruction run together. Lanes that a branch has left behind run when the
// active ones have to wait, yield or exit.
class Warp {
 public:
  enum class Status : std::uint8_t { running, at_barrier, exited };

  Warp(int index_in_block, Mask lanes, int register_count);

  [[nodiscard]] Status status() const { return status_; }
  [[nodiscard]] int pc() const { return pc_; }  // counts instructions
  [[nodiscard]] Mask active() const { return active_; }
  [[nodiscard]] Mask alive() const { return alive_; }

  // The scheduler calls this before it executes an instruction. So in all that follows, `lanes` are some of
  // the active ones, and the others go on with the next instruction.
  void advance() { ++pc_; }
  void jump(Mask lanes, int target);
  void jump_each(Mask lanes, const Lanes& targets);
  void yield();
  void exit(Mask lanes);
  void wait_for_convergence(Mask lanes, int barrier_register);
  void wait_for_lanes(Mask lanes, Mask expected);
  void wait_at_barrier(Mask lanes, const Arrival& wanted);
  void leave_barrier();

  int index;
  std::vector<Lanes> registers;
  std::array<Mask, 16> predicates{};
  Arrival arrival;
  bool barrier_outcome = false;

  Cycle ready = 0;                                     // when its next instruction may issue
  std::array<Cycle, kNoScoreboard + 1> scoreboards{};  // when each is released

 private:
  enum class Wait : std::uint8_t { nothing, convergence, lanes, barrier };

  struct Path {
    Mask lanes;
    int pc;
    Wait wait = Wait::nothing;
    std::uint32_t detail = 0;  // the convergence barrier's register, or the expected lanes
  };

  void suspend(const Path& path);
  void release_converged();
  void resume(int first_lane = 0);

  Status status_ = Status::running;
  int pc_ = 0;
  Mask active_;
  Mask alive_;
  std::vector<Path> suspended_;
};

template <typename Visit>
void for_each_lane(Mask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

}  // namespace tutti::gpu_model
