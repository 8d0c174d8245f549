// One rank's connections to those that it cannot reach through shared memory. Its thread answers their calls,
// so a link comes up whatever the peer's own thread is doing, and it tends the grapevine.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "src/communicator/transport_selector.hpp"
#include "src/health/overlay.hpp"

namespace tutti {

class ConnectionManager {
 public:
  ConnectionManager(ListeningSockets listener, const Secret& secret, const StatusTable& table, int rank,
                    const Settings& settings, std::size_t slot_bytes);
  ~ConnectionManager();

  // Waits until this rank's news would reach the other hosts.
  void join_grapevine(const Settings& settings);
  // As Links::link, from any thread.
  Link* link(int peer, int channel);
  // Those with which either end has started a link on that channel.
  std::vector<int> peers_on(int channel);
  // The links of the host path that are up, each with its peer.
  std::vector<std::pair<int, Link*>> host_links();
  // As Link's, for the links of the host path.
  void revoke_user_buffers();
  // Does at once what its thread would soon do. From any thread.
  void exchange_news();
  // Waits up to `limit` for its neighbours' hosts to have its goodbye, and ends its threads.
  void leave(Seconds limit);
  TransportSelector& networks() { return networks_; }

 private:
  class PeerSetupSocket;
  struct Key {
    int peer;
    int channel;
    int socket_index = 0;
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr): misread
  };

  // One connection, which either end may have dialled. If both do at once, the lower rank's call stands.
  struct Line {
    bool dialling = false;
    bool settled = false;
    Descriptor answered;
    // For a link's first strand:
    std::unique_ptr<Link> link;
    std::optional<LinkLost> loss;
    std::jthread connector;
  };

  void say_goodbye(Seconds limit);
  void serve(const std::stop_token& stop);
  // These two need the mutex held.
  void receive(AcceptedConnection& accepted);
  void start_connector(const Key& key);
  Descriptor obtain(const Key& key, const std::stop_token& stop);

  const Secret secret_;
  const StatusTable& table_;
  const int rank_;
  const std::size_t slot_bytes_;
  TransportSelector networks_;
  const Descriptor wakeup_;  // readable once this rank is ending, so that no thread sleeps through that

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Acceptor acceptor_;
  ControlOverlay overlay_;
  bool left_ = false;
  bool broken_ = false;  // its thread has ended with an error
  std::once_flag stopped_;
  std::map<Key, Line> lines_;
  std::jthread thread_;
};

}  // namespace tutti
