#include "src/communicator/connection_manager.hpp"

#include "src/host/task.hpp"
#include "tutti/detail/os/out_of_memory.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti {
namespace {

// The GPU's proxy has the channel after the host path's.
bool is_channel(int channel) { return channel >= 0 && channel <= host::kHostChannels; }

}  // namespace

class ConnectionManager::PeerSocket final : public SetupSocket {
 public:
  PeerSocket(ConnectionManager& owner, const Key& key) : owner_(owner), key_(key) {
    peer = key.peer;
    slot_bytes = owner.slot_bytes_;
    socket = owner.await_socket(key);
  }

  Descriptor another() override {
    ++key_.socket_index;
    return owner_.await_socket(key_);
  }

 private:
  void await(short event) override {
    if (owner_.closed_) throw LinkLost{peer, "this rank is ending"};
    Waits waits;
    waits.add(socket, event);
    waits.within(timeouts::kTick / 10);
    waits.sleep();
  }

  ConnectionManager& owner_;
  Key key_;
};

ConnectionManager::ConnectionManager(const std::shared_ptr<SharedPort>& port, const Secret& secret,
                                     Watchdog& watchdog, const Settings& settings, std::size_t slot_bytes)
    : secret_(secret),
      watchdog_(watchdog),
      settings_(settings),
      slot_bytes_(slot_bytes),
      transports_(settings),
      task_(loop_, std::bind_front(&ConnectionManager::step, this),
            std::bind_front(&Watchdog::fail, &watchdog)) {
  server_.emplace(port, secret_of(rank_), std::bind_front(&ConnectionManager::accept, this),
                  std::bind_front(&Watchdog::fail, &watchdog));
}

void ConnectionManager::close() {
  EventLoop::Lock held = loop_.lock();
  closed_ = true;
  task_.end();
  server_.reset();
  settled_.notify_all();
  settled_.wait(held, [&] {
    return std::ranges::all_of(connections_, [](const auto& entry) {
      return !entry.second.setup.joinable() || entry.second.setup_ended;
    });
  });
  for (auto& [key, connection] : connections_) {
    connection.setup = {};
    connection.dialer.reset();
  }
}

Link* ConnectionManager::link(int peer, int channel) {
  const EventLoop::Lock held = loop_.lock();
  if (closed_) throw LinkLost{peer, "this rank is ending"};
  const Connection& connection = want({peer, channel});
  if (connection.loss) throw LinkLost(*connection.loss);
  return connection.link.get();
}

std::vector<int> ConnectionManager::peers_on(int channel) {
  const EventLoop::Lock held = loop_.lock();
  std::vector<int> peers;
  for (const auto& [key, connection] : connections_) {
    if (key.channel == channel && key.socket_index == 0) peers.push_back(key.peer);
  }
  return peers;
}

std::vector<std::pair<int, Link*>> ConnectionManager::host_links() {
  const EventLoop::Lock held = loop_.lock();
  std::vector<std::pair<int, Link*>> links;
  for (auto& [key, connection] : connections_) {
    if (connection.link && key.channel < host::kHostChannels)
      links.emplace_back(key.peer, connection.link.get());
  }
  return links;
}

void ConnectionManager::revoke_user_buffers() {
  const EventLoop::Lock held = loop_.lock();
  for (auto& [key, connection] : connections_) {
    if (connection.link && key.channel < host::kHostChannels) connection.link->revoke_user_buffers();
  }
}

bool ConnectionManager::collectives_delivered() try {
  const EventLoop::Lock held = loop_.lock();
  return std::ranges::all_of(connections_, [](const auto& entry) {
    return entry.first.channel >= kPairChannel || !entry.second.link || entry.second.link->delivered();
  });
} catch (const LinkLost&) {
  return false;  // the peer reports that
}

ConnectionManager::Connection& ConnectionManager::want(const Key& key) {
  Connection& connection = connections_[key];
  if (!connection.settled && !connection.loss && pending_.insert(key).second) loop_.wake();
  return connection;
}

void ConnectionManager::step(Waits& waits, Time now) {
  if (Gossip* gossip = watchdog_.gossip()) {
    for (const auto& [peer, channel] : gossip->take_link_requests()) {
      if (is_channel(channel)) want({peer, channel});
    }
  }
  std::erase_if(pending_, [&](const Key& key) {
    Connection& connection = connections_[key];
    if (!connection.settled) dial(key, connection, waits, now);
    if (connection.setup_ended) connection.setup = {};
    return (connection.settled || connection.loss) && !connection.setup.joinable();
  });
  if (now < next_sweep_) return;
  next_sweep_ = now + timeouts::kSweep;
  for (auto& [key, connection] : connections_) {
    if (connection.link && !table_.failed()) check_for_stuck_data(key.peer, connection, now);
  }
}

// If both ends dial at once, the lower rank's dial stands once its header is out.
void ConnectionManager::accept(AcceptedConnection& accepted, Time /*now*/) {
  const auto key = accepted.header.as<Key>();
  if (key.peer < 0 || key.peer >= table_.ranks() || !is_channel(key.channel) || key.socket_index < 0 ||
      key.socket_index >= NetworkOptions::kMostSockets)
    return;
  Connection& connection = want(key);
  const bool own_dial_stands = connection.dialer && connection.dialer->sent_header() && rank_ < key.peer;
  const bool welcome = !connection.settled && !connection.loss && !own_dial_stands;
  if (accepted.answer(welcome) && welcome) settle(key, connection, std::move(accepted.socket));
}

void ConnectionManager::dial(const Key& key, Connection& connection, Waits& waits, Time now) {
  if (!connection.dialer) {
    connection.dialer.emplace(targets_of(table_.info(key.peer).endpoint), secret_of(key.peer),
                              ConnectionHeader::of(Key{rank_, key.channel, key.socket_index}), Traffic::data,
                              now);
    connection.since = connection.asked_at = now;
  }
  Dialer& dialer = *connection.dialer;
  if (std::optional<ConnectResult> result = dialer.step(waits, now))
    return settle(key, connection, std::move(result->socket));
  const ConnectFailures& failures = dialer.failures();
  // The peer may be behind a firewall or NAT, and able to dial only outward.
  if (Gossip* gossip = watchdog_.gossip(); gossip && !dialer.is_connected() && !failures.ever_connected &&
                                           now - connection.asked_at > timeouts::kAskPeerToDial) {
    connection.asked_at = now;
    gossip->request_link(key.peer, key.channel);
  }
  const Time silent_since = dialer.heard_at().value_or(connection.since);
  const bool has_left = table_.state(key.peer) >= RankState::left && !failures.tried.empty();
  if (!has_left &&
      (now - silent_since <= timeouts::kSilence || !outlasts_any_outage(key.peer, silent_since, now)))
    return;
  connection.loss.emplace(key.peer, "it does not answer at " + failures.tried);
  connection.dialer.reset();
  settled_.notify_all();
}

void ConnectionManager::settle(const Key& key, Connection& connection, Descriptor socket) {
  probe_seldom(socket, settings_.network.timeout);
  connection.socket = std::move(socket);
  connection.settled = true;
  connection.dialer.reset();
  settled_.notify_all();
  try {
    if (key.socket_index == 0) connection.setup = start_thread([this, key] { set_up(key); });
  } catch (const std::exception& error) {
    watchdog_.fail(error_of(error));
  }
}

void ConnectionManager::set_up(const Key& key) {
  std::unique_ptr<Link> link;
  std::optional<LinkLost> loss;
  try {
    PeerSocket socket(*this, key);
    link = transports_.connect(socket);
  } catch (const LinkLost& lost) {
    loss = lost;
  } catch (const std::exception& error) {
    // The trouble is this rank's, so the peer must not be blamed, nor left waiting.
    watchdog_.fail(error_or_oom([&] {
      return Error(tuttiSystemError, fmt::format("{} cannot make a link to rank {}: {}", table_.who(rank_),
                                                 key.peer, as_error(error).what()));
    }));
  }
  const EventLoop::Lock held = loop_.lock();
  Connection& connection = connections_[key];
  connection.link = std::move(link);
  connection.loss = loss;
  connection.setup_ended = true;
  settled_.notify_all();
}

Descriptor ConnectionManager::await_socket(const Key& key) {
  EventLoop::Lock held = loop_.lock();
  Connection& connection = want(key);
  settled_.wait(held, [&] { return connection.settled || connection.loss || closed_; });
  if (!connection.settled) throw connection.loss.value_or(LinkLost{key.peer, "this rank is ending"});
  return std::move(connection.socket);
}

void ConnectionManager::check_for_stuck_data(int peer, Connection& connection, Time now) {
  const bool stuck = connection.link->is_retransmitting() && table_.state(peer) < RankState::left;
  connection.stuck_since = stuck ? std::optional(connection.stuck_since.value_or(now)) : std::nullopt;
  if (!connection.stuck_since || !outlasts_any_outage(peer, *connection.stuck_since, now)) return;
  // This goes to the table itself, as the watchdog passes on no failure of a rank that is leaving.
  table_.fail(Error(
      tuttiRemoteError,
      fmt::format("small packets get from rank {} to {}, but its data has not got through for {:.0f} s. "
                  "The likely cause is an MTU that differs along the network path. "
                  "Give both hosts, and every switch between them, the same MTU.",
                  rank_, table_.who(peer), (now - *connection.stuck_since).count())));
  loop_.wake();
}

// After an outage TCP may pause for as long again. So trouble with a link counts only for the time in which
// the peer's host has also been answering on a control connection. If that falls silent, the gossip reports
// it.
bool ConnectionManager::outlasts_any_outage(int peer, Time since, Time now) {
  Seconds trouble = now - since;
  if (Gossip* gossip = watchdog_.gossip();
      gossip && !table_.is_local(peer) && table_.state(peer) < RankState::left) {
    gossip->watch(peer);
    trouble = std::min(trouble, gossip->reachable_for(peer, now));
  }
  return trouble > settings_.network.timeout + timeouts::kNetMargin;
}

}  // namespace tutti
