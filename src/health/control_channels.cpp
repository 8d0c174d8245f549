#include "src/health/control_channels.hpp"

#include <set>

#include "tutti/detail/os/out_of_memory.hpp"

namespace tutti {
namespace {

using Type = ControlMessage::Type;

// A rank's address names it among all the ranks of its process.
std::uint64_t address_for(const Secret& secret) { return digest_of(secret.public_name()); }

}  // namespace

// Names a connection by its two ends. It is also the handshake's header, as the client sees it.
struct ControlChannels::Nodes {
  std::uint64_t local = 0;
  std::uint64_t remote = 0;
  auto operator<=>(const Nodes&) const = default;  // NOLINT(modernize-use-nullptr): misread
};

// This comes first in each message's body.
struct ControlChannels::Envelope {
  std::uint64_t from_address = 0;
  std::uint64_t to_address = 0;
  int from = 0;
  int to = 0;
};

struct ControlChannels::Connection {
  Connection(Nodes its_nodes, Time now) : nodes(its_nodes), socket(now), used_at(now) {}

  void send(const Envelope& envelope, const ControlMessage& message) {
    socket.send({message.type, ControlMessage::of(message.type, envelope).body + message.body});
  }
  void begin_session(const Challenge& its_challenge) {
    challenge = its_challenge;
    for (Channel* channel : channels) channel->refusal = Refusal::none;
  }

  const Nodes nodes;
  RedialedConnection socket;
  Challenge challenge;
  std::set<Channel*> channels;
  Channel* dialling = nullptr;  // the dial proves this one's secret
  Time used_at;
};

// The control connections of the process.
class ControlChannels::Connections {
 public:
  // After an error nothing is lost, and the next round goes on.
  explicit Connections(EventLoop& loop)
      : task_(loop, std::bind_front(&Connections::step, this), [](const Error&) {}) {}

  Connection& between(Nodes nodes, Time now) { return all_.try_emplace(nodes, nodes, now).first->second; }

  // If both ends dial at once, the dial of the lower node stands.
  void accept(AcceptedConnection& accepted, Time now) {
    has_accepted = true;
    const auto theirs = accepted.header.as<Nodes>();
    Connection& connection = between({theirs.remote, theirs.local}, now);
    RedialedConnection& socket = connection.socket;
    const bool works = socket.session() != 0 && socket.silent_for(now) <= timeouts::kSilence;
    const bool own_dial_stands =
        socket.dialer() && socket.dialer()->sent_header() && theirs.remote < theirs.local;
    const bool welcome = !works && !own_dial_stands;
    if (!accepted.answer(welcome) || !welcome) return;
    socket.adopt(std::move(accepted.socket), now);
    connection.begin_session(accepted.challenge);
    connection.used_at = now;
  }

  std::map<std::uint64_t, ControlChannels*> ranks;  // by address
  bool has_accepted = false;

 private:
  void step(Waits& waits, Time now) {
    for (auto& [nodes, connection] : all_) {
      try {
        while (std::optional<ControlMessage> message = connection.socket.receive(waits))
          route(connection, *message);
        if (!connection.channels.empty()) redial(connection, waits, now);
      } catch (const std::exception& error) {
        // A message may be missing, so no channel here can go on.
        for (const Channel* channel : connection.channels) channel->owner->on_error_(error_of(error));
      }
      if (!connection.channels.empty()) connection.used_at = now;
    }
    std::erase_if(all_, [&](const auto& entry) { return now - entry.second.used_at > timeouts::kSweep; });
    for (const auto& [nodes, connection] : all_) connection.socket.add_to(waits);
  }

  void route(Connection& connection, ControlMessage& message) {
    if (message.body.size() < sizeof(Envelope)) return;
    const auto envelope = message.as<Envelope>();
    message.body.erase(0, sizeof envelope);
    if (const auto found = ranks.find(envelope.to_address); found != ranks.end()) {
      found->second->deliver(connection, envelope, std::move(message));
    } else if (message.type == Type::open_channel) {
      connection.send({envelope.to_address, envelope.from_address, envelope.to, envelope.from},
                      {Type::no_such_rank});
    }
  }

  static Refusal refusal_at(const RedialedConnection& socket) {
    if (!socket.refused()) return Refusal::none;
    return socket.refusal_is_certain() ? Refusal::certain : Refusal::doubtful;
  }

  // A dial proves the secret of one channel. If the peer lacks that rank, the next channel gets a turn.
  static void redial(Connection& connection, Waits& waits, Time now) {
    RedialedConnection& socket = connection.socket;
    const auto make_dialer = [&] { return dialer_for(connection, now); };
    if (const std::optional<Challenge> challenge = socket.redial(waits, now, make_dialer))
      return connection.begin_session(*challenge);
    Channel* channel = connection.dialling;
    if (!channel || !socket.dialer()) return;
    if (channel->refusal != Refusal::disowned) channel->refusal = refusal_at(socket);
    if (!socket.refused()) return;
    channel->tried = socket.tried();
    if (std::ranges::all_of(connection.channels, &Channel::refused)) return;
    socket.restart_dial();
    waits.within(Seconds(0));
  }

  static std::optional<Dialer> dialer_for(Connection& connection, Time now) {
    Channel*& chosen = connection.dialling = nullptr;
    for (Channel* channel : connection.channels) {
      if (channel->owner->table_.state(channel->rank) >= RankState::present && (!chosen || chosen->refused()))
        chosen = channel;
    }
    if (!chosen) return std::nullopt;
    const PeerInfo& info = chosen->owner->table_.info(chosen->rank);
    // An address that has worked is the only one whose refusal, or silence, says anything about the peer.
    std::vector<SocketAddress> addresses = targets_of(info.endpoint);
    const std::optional<Address>& known = connection.socket.address();
    if (known && std::ranges::count(info.endpoint.offered(), *known) > 0)
      addresses = {target_at(*known, info.endpoint.port)};
    return Dialer(std::move(addresses), chosen->owner->secret_of(chosen->rank, info.node),
                  ConnectionHeader::of(connection.nodes), Traffic::control, now);
  }

  std::map<Nodes, Connection> all_;
  EventLoop::Task task_;
};

ControlChannels::ControlChannels(const std::shared_ptr<SharedPort>& port, const Secret& secret,
                                 const StatusTable& table, int rank, const EventLoop::OnError& on_error)
    : loop_(port->loop()),
      secret_(secret),
      table_(table),
      rank_(rank),
      node_(table.info(rank).node),
      address_(address_for(secret_of(rank, node_))),
      on_error_(on_error),
      connections_(loop_.shared<Connections>("control connections")),
      server_(
          port, secret_of(rank, node_),
          [this](AcceptedConnection& accepted, Time now) {
            connections_->accept(accepted, now);
            loop_.wake();
          },
          on_error) {
  connections_->ranks[address_] = this;
}

ControlChannels::~ControlChannels() {
  connections_->ranks.erase(address_);
  while (!channels_.empty()) {
    Channel& channel = channels_.begin()->second;
    // The connection may stay open for other ranks, so its end cannot tell the peer.
    best_effort([&] {
      channel.connection->send({address_, channel.address, rank_, channel.rank}, {Type::no_such_rank});
    });
    channel.inbox.clear();
    ControlChannels::close(channel.rank);
  }
}

Secret ControlChannels::secret_of(int rank, std::uint64_t node) const {
  return secret_.derive(fmt::format("control {} {}", rank, node));
}

Secret ControlChannels::channel_secret(int from, int to) const {
  return secret_.derive(fmt::format("channel {} to {}", from, to));
}

ControlChannels::Channel& ControlChannels::add(int peer, std::uint64_t address, Connection& connection) {
  Channel& channel = channels_.try_emplace(peer, Channel{this, peer, address, &connection}).first->second;
  channel.connection->channels.insert(&channel);
  return channel;
}

void ControlChannels::open(int peer) {
  const std::uint64_t node = table_.info(peer).node;
  add(peer, address_for(secret_of(peer, node)), connections_->between({node_, node}, loop_.now()));
  loop_.wake();
}

void ControlChannels::close(int peer) {
  Channel& channel = channels_.at(peer);
  // The peer may have opened the channel again already.
  channel.inbox.erase(channel.inbox.begin(),
                      std::ranges::find(channel.inbox, Type::open_channel, &ControlMessage::type));
  channel.opened_in = 0;
  if (!channel.inbox.empty()) return loop_.wake();
  Connection& connection = *channel.connection;
  if (connection.dialling == &channel) {
    connection.dialling = nullptr;
    connection.socket.restart_dial();
  }
  connection.channels.erase(&channel);
  channels_.erase(peer);
}

void ControlChannels::deliver(Connection& connection, const Envelope& envelope, ControlMessage message) {
  const int peer = envelope.from;
  if (peer < 0 || peer >= table_.ranks() || peer == rank_) return;
  const bool is_proof =
      message.type == Type::open_channel &&
      channel_secret(peer, rank_).verify(Proof::channel, connection.challenge, message.as<Token>());
  if (!is_proof && !channels_.contains(peer)) return;
  Channel& channel = add(peer, envelope.from_address, connection);
  if (channel.connection != &connection) return;
  if (is_proof) channel.proved_in = connection.socket.session();
  if (message.type == Type::no_such_rank) {
    channel.refusal = Refusal::disowned;
    channel.tried = "its process, which has no such rank";
  } else if (channel.proved_in == connection.socket.session()) {
    channel.inbox.push_back(std::move(message));
  }
}

std::vector<int> ControlChannels::peers() const {
  std::vector<int> peers;
  peers.reserve(channels_.size());
  for (const auto& [peer, channel] : channels_) peers.push_back(peer);
  return peers;
}

Messenger::State ControlChannels::state(int peer, Time now) const {
  const Channel& channel = channels_.at(peer);
  const RedialedConnection& socket = channel.connection->socket;
  return {socket.session(), socket.connection() && socket.connection()->backed_up(), socket.silent_for(now),
          socket.reachable_for(now), channel.refusal};
}

void ControlChannels::send(int peer, const ControlMessage& message) {
  Channel& channel = channels_.at(peer);
  Connection& connection = *channel.connection;
  const Envelope envelope{address_, channel.address, rank_, peer};
  if (channel.opened_in != connection.socket.session()) {
    const Token proof = channel_secret(rank_, peer).prove(Proof::channel, connection.challenge);
    connection.send(envelope, ControlMessage::of(Type::open_channel, proof));
    channel.opened_in = connection.socket.session();
  }
  connection.send(envelope, message);
  // The loop must watch the socket for room.
  if (state(peer, {}).backed_up) loop_.wake();
}

std::optional<ControlMessage> ControlChannels::receive(int peer) {
  std::deque<ControlMessage>& inbox = channels_.at(peer).inbox;
  if (inbox.empty()) return std::nullopt;
  ControlMessage message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

bool ControlChannels::delivered(int peer) const {
  const std::optional<ControlConnection>& connection = channels_.at(peer).connection->socket.connection();
  return connection && connection->delivered();
}

bool ControlChannels::has_accepted() const { return connections_->has_accepted; }

std::string ControlChannels::tried(int peer) const {
  const Channel& channel = channels_.at(peer);
  return channel.refused() ? channel.tried : channel.connection->socket.tried();
}

}  // namespace tutti
