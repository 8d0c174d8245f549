// Keeps the boards of all hosts alike: every rank's presence and standing is passed on until all have it.
#pragma once

#include <map>
#include <vector>

#include "src/board/board.hpp"
#include "src/bootstrap/conversation.hpp"

namespace tutti {

// What one neighbour is known to have.
class Hearsay {
 public:
  // A remark with what it lacks, or with a part of that.
  std::optional<Remark> news(const Board& board);

 private:
  friend class Gossip;
  struct Known {
    Presence presence = Presence::present;
    std::uint32_t edition = 1;  // a rank's first posting says nothing
  };

  std::vector<Known> known_;  // by rank
  std::uint32_t board_edition_ = 0;
};

class Gossip {
 public:
  explicit Gossip(const Board& board) : board_(board) {}

  void hear(const Remark& remark, Hearsay& speaker);
  // Ranks of this host may post the same seat at once, and so tear it or leave it behind.
  void mend();

 private:
  void keep_posted(int rank, const Standing& standing) const;

  const Board& board_;
  std::map<int, Standing> heard_;
  std::uint32_t mended_edition_ = 0;
};

}  // namespace tutti
