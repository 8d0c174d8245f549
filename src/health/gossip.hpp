// Keeps the boards of all hosts alike: every rank's presence and standing is passed on until all have it.
#pragma once

#include <map>
#include <vector>

#include "src/health/status_table.hpp"
#include "transport/socket/control_connection.hpp"

namespace tutti {

// What one neighbour is known to have.
class Hearsay {
 public:
  // A remark with what it lacks, or with a part of that.
  std::optional<ControlMessage> news(const StatusTable& table);

 private:
  friend class Gossip;
  struct Known {
    RankState state = RankState::present;
    std::uint32_t version = 1;  // a rank's first posting says nothing
  };

  std::vector<Known> known_;  // by rank
  std::uint32_t board_edition_ = 0;
};

class Gossip {
 public:
  explicit Gossip(const StatusTable& table) : table_(table) {}

  void receive(const ControlMessage& message, Hearsay& speaker);
  // Ranks of this host may post the same slot at once, and so tear it or leave it behind.
  void mend();

 private:
  void keep_posted(int rank, const RankStatus& status) const;

  const StatusTable& table_;
  std::map<int, RankStatus> heard_;
  std::uint32_t mended_edition_ = 0;
};

}  // namespace tutti
