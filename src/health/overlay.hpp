// Carries news between hosts: a failure, gossip, and the calls of a rank that has stalled.
//
// A rank keeps a connection to the ranks 1, 2, 4, ... places on that are on other hosts; within a host the
// board does this job. When one of them leaves, the next rank on takes its place, so the graph stays whole.
#pragma once

#include <chrono>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "src/health/gossip.hpp"
#include "transport/socket/control_connection.hpp"
#include "transport/socket/handshake.hpp"

namespace tutti {

inline constexpr int kNewsChannel = -1;

// Starts a call to the rank's listener.
Connector dial_rank(const StatusTable& table, const Secret& secret, int peer, ConnectionHeader header);
Secret listener_secret(const Secret& secret, int rank);

class ControlOverlay {
 public:
  ControlOverlay(const StatusTable& table, const Secret& secret, int rank);

  void add(int peer, Descriptor socket);
  void step(Waits& waits);
  // The part of a step that takes in and passes on news.
  void exchange_news(const Waits& waits);
  // A first neighbour that has not greeted this rank yet, if any. So none leaves before it owes a goodbye.
  [[nodiscard]] std::optional<int> stranger() const;
  // Passes on any news, and then says that this rank's silence is no death.
  void say_goodbye();
  // Until then it keeps listening: a socket that is closed with input unread discards its output.
  bool goodbye_has_arrived(Waits& waits);

 private:
  using Clock = std::chrono::steady_clock;
  struct Neighbour {
    int rank;
    ControlConnection connection;
    bool greeted = false;  // only then does it owe a goodbye
    bool told_of_failure = false;
    Hearsay hearsay{};
  };
  struct Shoot {
    int distance;
    std::optional<Connector> dial{};
    bool attached = false;
  };

  void grow(Shoot& shoot, Waits& waits);
  bool listen_to(Neighbour& neighbour, const Waits& waits);
  void compare(int peer, const ControlMessage& history) const;
  void share_stalled_history();
  void share_news();
  void lose(int peer);
  void write_off_the_unexplained();
  void mourn(const Neighbour& neighbour);

  const StatusTable& table_;
  const Secret secret_;
  const int rank_;
  std::list<Neighbour> neighbours_;
  std::vector<Shoot> shoots_;
  std::multiset<int> strangers_;  // once for each connection
  std::vector<bool> gone_;
  std::map<int, Clock::time_point> unexplained_;  // those gone with no word of why, and since when
  Gossip gossip_;
  Clock::time_point next_growth_;
  Clock::time_point next_look_;
  Histories seen_{};
  Histories shared_{};
};

}  // namespace tutti
