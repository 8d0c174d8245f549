// One rank's links to the ranks that it cannot reach through shared memory. The control thread dials and
// accepts their sockets, so a link comes up whatever the peer's own thread is doing. A transport's set-up
// waits for its peer, so it gets a thread for as long as that takes.
#pragma once

#include <set>
#include <thread>

#include "src/communicator/transport_selector.hpp"
#include "src/health/watchdog.hpp"

namespace tutti {

// Safe from any thread. The event loop's lock guards it.
class ConnectionManager {
 public:
  ConnectionManager(const std::shared_ptr<SharedPort>& port, const Secret& secret, Watchdog& watchdog,
                    const Settings& settings, std::size_t slot_bytes);
  ~ConnectionManager() { close(); }

  // As Links::link.
  Link* link(int peer, int channel);
  // Returns the ranks with which either end has started a link on that channel.
  std::vector<int> peers_on(int channel);
  // Returns the links of the host path that are up, each with its peer.
  std::vector<std::pair<int, Link*>> host_links();
  // Calls that function of each of those links.
  void revoke_user_buffers();
  // True if all that host collectives have sent is on the peers' hosts.
  bool collectives_delivered();
  // After this no link comes up. Those that are up stay.
  void close();
  TransportSelector& transports() { return transports_; }

 private:
  class PeerSocket;
  // This is also the handshake's header, with the client's rank as `peer`.
  struct Key {
    int peer;
    int channel;
    int socket_index = 0;
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr): misread
  };
  // One socket, which either end may have dialled.
  struct Connection {
    std::optional<Dialer> dialer;
    Time since;
    Time asked_at;
    bool settled = false;
    Descriptor socket;
    std::optional<LinkLost> loss;
    // A link's first socket has the rest.
    std::jthread setup;
    bool setup_ended = false;
    std::unique_ptr<Link> link;
    std::optional<Time> stuck_since;
  };

  [[nodiscard]] Secret secret_of(int rank) const { return secret_.derive(fmt::format("link {}", rank)); }
  Connection& want(const Key& key);
  void step(Waits& waits, Time now);
  void accept(AcceptedConnection& accepted, Time now);
  void dial(const Key& key, Connection& connection, Waits& waits, Time now);
  void settle(const Key& key, Connection& connection, Descriptor socket);
  void set_up(const Key& key);
  Descriptor await_socket(const Key& key);
  void check_for_stuck_data(int peer, Connection& connection, Time now);
  bool outlasts_any_outage(int peer, Time since, Time now);

  const Secret secret_;
  Watchdog& watchdog_;
  EventLoop& loop_ = watchdog_.loop();
  const StatusTable& table_ = watchdog_.status().table();
  const int rank_ = watchdog_.status().rank();
  const Settings& settings_;
  const std::size_t slot_bytes_;
  TransportSelector transports_;

  std::atomic<bool> closed_{false};  // orders nothing
  std::condition_variable_any settled_;
  std::map<Key, Connection> connections_;
  std::set<Key> pending_;  // those that are being dialled or set up
  Time next_sweep_;
  std::optional<SharedPort::Server> server_;
  EventLoop::Task task_;
};

}  // namespace tutti
