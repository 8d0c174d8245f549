// Compiles schedules into the programs that the kernel runs (see kernel/records.hpp).
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "algorithms/schedule.hpp"
#include "cuda/kernel/records.hpp"

namespace tutti::cuda {

// What a task needs to know of its program.
struct Program {
  std::size_t first_word = 0;
  std::array<LaneSpec, kMaxLanes> lanes{};
  int lane_count = 0;
  int operands = 0;  // how many operands the lanes hold at once
  int blocks = 1;    // these three are as in Schedule
  int widest = 1;
  int group = 0;
  SmallForm small{};
};

// One rank's programs, end to end.
class ProgramTable {
 public:
  explicit ProgramTable(int ranks) : ranks_(ranks) {}

  Program add(const Schedule& schedule, Kind kind);
  // A send or a receive that cuts its buffer into `messages` blocks, and moves a tile of each in one stage.
  Program add_transfer(Kind kind, int peer, int messages);
  // A copy from the input to the output.
  Program add_copy();

  // All the programs, ready to copy to the GPU.
  [[nodiscard]] std::vector<std::uint64_t> words() const;

 private:
  void add_step(Program& program, const Schedule& schedule, Kind kind, const Step& step, int channel);
  void add_small_form(Program& program, int depth);
  void start_lane(Program& program, int after) const;
  void add_stage(Program& program, Stage stage, const std::vector<OperandSpec>& specs);

  int ranks_;
  std::vector<std::uint64_t> words_;
};

}  // namespace tutti::cuda
