#pragma once

#include "transport/socket/handshake.hpp"

namespace tutti {

// Connects to a peer, trying again for as long as it is stepped. Its owner decides when to give up.
class Dialer {
 public:
  Dialer(std::vector<SocketAddress> addresses, const Secret& secret, ConnectionHeader header, Traffic traffic,
         Time now);

  // Returns a connection that the peer has welcomed.
  std::optional<ConnectResult> step(Waits& waits, Time now);

  // True while the peer may have accepted this dial. If both ends dial at once, this decides between them.
  [[nodiscard]] bool sent_header() const { return connector_ && connector_->sent_header(); }
  // True while the peer's kernel holds a connection open, whether or not its process answers.
  [[nodiscard]] bool is_connected() const { return connector_ && connector_->segments_received() > 0; }
  // When such a connection last showed life, if one has.
  [[nodiscard]] std::optional<Time> heard_at() const { return heard_at_; }
  // What the last try that failed has found.
  [[nodiscard]] const ConnectFailures& failures() const { return failures_; }

 private:
  void check_for_silence(Connector& connector, Time now);

  std::vector<SocketAddress> addresses_;
  Secret secret_;
  ConnectionHeader header_;
  Traffic traffic_;
  std::optional<Connector> connector_;
  ConnectFailures failures_;
  Seconds pause_ = timeouts::kFirstRedial;
  Time next_try_;
  Time next_check_;
  Time active_at_;
  std::optional<Time> heard_at_;
  std::uint32_t segments_ = 0;
};

}  // namespace tutti
