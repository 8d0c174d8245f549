// Brings the ranks of one host together. The first to arrive makes the segment and hands it to the others.
#pragma once

#include <optional>

#include "src/bootstrap/secret.hpp"
#include "src/communicator/board.hpp"
#include "src/communicator/monitor.hpp"

namespace tutti {

class Assembly {
 public:
  // Returns when every rank is seated and all agree on the terms.
  Assembly(const Secret& secret, int rank, int ranks, const Settings& settings);

  [[nodiscard]] const shm::Segment& segment() const { return *segment_; }
  [[nodiscard]] const Board& board() const { return *board_; }
  Monitor& monitor() { return *monitor_; }
  // Whether the ranks outnumber the cores that they may run on.
  [[nodiscard]] bool crowded() const { return crowded_; }

 private:
  void enter(const Secret& secret, int rank, int ranks, const Settings& settings);
  void check_arrivals(int rank, const Settings& settings);
  void compare_cards() const;

  Patience patience_;
  std::optional<shm::Segment> segment_;
  std::optional<Board> board_;
  std::optional<Monitor> monitor_;
  bool crowded_ = false;
};

}  // namespace tutti
