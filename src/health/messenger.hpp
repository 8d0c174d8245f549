// How gossip reaches ranks on other hosts. ControlChannels is the real network; tests put their own in its
// place.
#pragma once

#include "transport/socket/control_connection.hpp"

namespace tutti {

// How a peer's host has answered that it has no such rank, from the weakest evidence to the strongest.
enum class Refusal {
  none,
  doubtful,  // a firewall in front of a living peer may have sent it
  certain,
  disowned,  // the peer's process lives, and has said so itself
};

// One rank's channels to others. Messages on a channel arrive in order, and none is lost within a session.
class Messenger {
 public:
  struct State {
    std::uint32_t session = 0;  // new after each reconnection; 0 while there is no connection
    bool backed_up = false;
    Seconds silent_for{};     // the peer's host has sent nothing for this long
    Seconds reachable_for{};  // or has been answering for this long
    Refusal refusal = Refusal::none;
  };

  virtual ~Messenger() = default;

  virtual void open(int peer) = 0;
  virtual void close(int peer) = 0;
  // Returns the peers whose channels are open, whichever end has opened them.
  [[nodiscard]] virtual std::vector<int> peers() const = 0;

  // The others need an open channel.
  [[nodiscard]] virtual State state(int peer, Time now) const = 0;
  virtual void send(int peer, const ControlMessage& message) = 0;
  virtual std::optional<ControlMessage> receive(int peer) = 0;
  // True if the peer's host has acknowledged all that was sent in this session.
  [[nodiscard]] virtual bool delivered(int peer) const = 0;
  // The addresses that have failed, each with what happened there.
  [[nodiscard]] virtual std::string tried(int peer) const = 0;
};

}  // namespace tutti
