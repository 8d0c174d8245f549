// Hands a descriptor to this user's other ranks on this host, over a Unix socket that the secret names.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "transport/socket/handshake.hpp"

namespace tutti {

class FdServer {
 public:
  // The result is empty if another rank already listens under this secret.
  static std::optional<FdServer> open(const Secret& secret);

  // Returns how many have been served in all. The next sleep ends when one of them hangs up.
  int step(const Descriptor& item, Waits& waits);
  // Returns the ranks that have proved the secret and hung up since this was last asked.
  std::vector<int> take_disconnected() { return std::exchange(disconnected_, {}); }

 private:
  explicit FdServer(Acceptor acceptor) : acceptor_(std::move(acceptor)) {}

  Acceptor acceptor_;
  std::vector<AcceptedConnection> lingering_;
  std::vector<int> disconnected_;
  int served_ = 0;
};

// The descriptor is the answer's attachment. Throws Unreachable if nobody hands it out. `waiting` runs before
// each sleep, and may throw.
ConnectResult receive_fd(const Secret& secret, int rank, const std::function<void()>& waiting);

}  // namespace tutti
