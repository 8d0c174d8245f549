// An algorithm's schedules run on a few numbers, and kept round by round.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "algorithms/catalogue.hpp"

namespace tutti::tools {

using Numbers = std::vector<double>;

// What is in one block.
struct Piece {
  int block = 0;           // of the larger buffer; in an all-to-all, origin × ranks + destination
  std::uint32_t from = 0;  // a bit for each rank that has contributed
  Numbers numbers;
  bool operator==(const Piece&) const = default;
};
using Pieces = std::vector<Piece>;

struct Transfer {
  int from;
  int to;
  int channel;
  Pieces pieces;
};

// A round has the messages that wait only for those of earlier rounds, and at most one for each FIFO.
struct Round {
  std::vector<Transfer> transfers;
  std::vector<Pieces> held;  // by rank: the newest that it has had of each block, in order
};

struct Timeline {
  const Algorithm* algorithm;
  Layout layout;
  int root;
  int blocks = 1;
  std::vector<int> lengths{};    // of the blocks, in numbers
  std::vector<Round> rounds{};   // the first is the start, with no transfers
  std::vector<Pieces> result{};  // by rank: its output buffer

  [[nodiscard]] Kind collective() const { return algorithm->collective; }
  [[nodiscard]] int ranks() const { return layout.ranks(); }
  // The piece's numbers, or in an all-to-all a label such as 0→2.
  [[nodiscard]] std::vector<std::string> words_of(const Piece& piece) const;
  // The piece's column among the pieces that a rank holds.
  [[nodiscard]] int column_of(const Piece& piece, const Pieces& held) const;
};

// Each rank's input. Up to 8 ranks, each has a decimal digit of its own.
std::vector<Numbers> usual_input(Kind collective, int ranks);
// Runs the algorithm. The layout is in rank order, and all inputs have one length, which is a multiple of the
// ranks if they are scattered.
Timeline timeline_of(const Algorithm& algorithm, const Layout& layout, int root,
                     const std::vector<Numbers>& inputs);

}  // namespace tutti::tools
