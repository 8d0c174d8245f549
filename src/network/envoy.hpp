// Speaks for one host at the hub during init: tells it of this host's ranks, and seats the others' on the
// board.
#pragma once

#include <optional>
#include <vector>

#include "src/board/board.hpp"
#include "src/bootstrap/conversation.hpp"
#include "src/bootstrap/unique_id.hpp"

namespace tutti {

class Envoy {
 public:
  Envoy(const Ticket& ticket, const Board& board);

  // True once every host knows all the ranks, or the hub is of no use. Throws if this host cannot go on.
  bool step(Waits& waits);

 private:
  void call(Waits& waits);
  void listen(const Waits& waits);
  void report();
  [[noreturn]] void lose_hub(std::string_view why) const;

  const Ticket& ticket_;
  const Board& board_;
  std::optional<Dial> dial_;
  std::optional<Conversation> hub_;
  std::vector<bool> announced_;
  bool said_last_word_ = false;
  bool finished_;
};

}  // namespace tutti
