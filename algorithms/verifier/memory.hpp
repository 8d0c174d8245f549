#pragma once

#include <array>
#include <span>
#include <vector>

#include "algorithms/verifier.hpp"
#include "algorithms/verifier/symbols.hpp"

namespace tutti::verifier {

// One access to memory by a member of a step.
struct Access {
  int tile = 0;
  int lane = 0;
  int member = 0;
  int readers = 0;  // how many peers the step sends its only source to, which may read it zero-copy
  // For each of this rank's lanes, how many of its steps surely have begun, whatever the interleaving.
  std::array<int, kMaxLanes> seen{};
};

// One rank's buffers during one call. They are kept apart, as out of place, while each access is also
// held to the rules it would have to obey in place. So one run covers both, in any mix of ranks.
class Memory {
 public:
  Memory(const Claim& claim, const Symbols& symbols, int rank, int tiles);

  Symbol read(Where buffer, int block, const Access& access);
  void write(Where buffer, int block, Symbol symbol, const Access& access);
  // What an output block holds at the end.
  [[nodiscard]] Symbol result(int block, int tile) const;

 private:
  static constexpr Symbol kNothing = -1;
  // A lane's last step that touched a cell, and the member with which it did so.
  struct Touch {
    int step = 0;
    int member = 0;
  };
  using Touches = std::array<Touch, kMaxLanes>;
  // One tile of one block. In place, an input block and an output block share a cell.
  struct Cell {
    Symbol written = kNothing;
    bool input_lost = false;
    int input_reads = 0;
    int input_readers = 0;  // how many peers may read the input zero-copy
    Touches reads{};
    Touches writes{};
  };

  [[nodiscard]] int index_of(Where buffer, int block, int tile) const;
  void check_sent_input(const Cell& cell, int block, Symbol result) const;
  static void follow(const Touches& earlier, Where buffer, int block, const Access& access);

  const Symbols* symbols_;
  int rank_;
  int blocks_;
  int tiles_;
  int ranks_;
  bool reduces_;
  bool may_overwrite_sent_input_;
  int input_start_;  // where the smaller buffer lies within the larger, in place
  int output_start_;
  std::vector<Cell> cells_;
};

}  // namespace tutti::verifier
