// The control channels of one communicator, in memory. A message moves only when a test carries it.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "src/health/messenger.hpp"

namespace tutti {

// One rank's end. It keeps to the rules of ControlChannels, but has a connection for each peer.
class FakeMessenger final : public Messenger {
 public:
  FakeMessenger(int rank, const Time& now) : rank_(rank), now_(now) {}

  void open(int peer) override {
    if (channels_.try_emplace(peer).second) sockets_[peer].heard_at = sockets_[peer].reachable_since = now_;
  }
  void close(int peer) override {
    Channel& channel = channels_.at(peer);
    channel.inbox.erase(channel.inbox.begin(),
                        std::ranges::find(channel.inbox, Type::open_channel, &ControlMessage::type));
    channel.opened_in = 0;
    if (channel.inbox.empty()) channels_.erase(peer);
  }
  [[nodiscard]] std::vector<int> peers() const override {
    std::vector<int> peers;
    peers.reserve(channels_.size());
    for (const auto& [peer, channel] : channels_) peers.push_back(peer);
    return peers;
  }
  [[nodiscard]] State state(int peer, Time now) const override {
    const Channel& channel = channels_.at(peer);
    const Socket& socket = sockets_.at(peer);
    const Seconds silence = now - socket.heard_at;
    return {.session = socket.session,
            .backed_up = socket.unsent.size() > kBufferedMessages,
            .silent_for = silence,
            .reachable_for = silence > timeouts::kSilence ? Seconds(0) : now - socket.reachable_since,
            .refusal = channel.refusal};
  }
  void send(int peer, const ControlMessage& message) override {
    before_send();
    Socket& socket = sockets_.at(peer);
    if (std::exchange(channels_.at(peer).opened_in, socket.session) != socket.session)
      socket.send({Type::open_channel});
    socket.send(message);
  }
  std::optional<ControlMessage> receive(int peer) override {
    std::deque<ControlMessage>& inbox = channels_.at(peer).inbox;
    if (inbox.empty()) return std::nullopt;
    ControlMessage message = std::move(inbox.front());
    inbox.pop_front();
    return message;
  }
  [[nodiscard]] bool delivered(int peer) const override {
    return sockets_.at(peer).session != 0 && sockets_.at(peer).unsent.empty();
  }
  [[nodiscard]] std::string tried(int /*peer*/) const override { return "a fake address"; }

  // The rest is the network's side.

  // Returns the peers that this end has had to do with.
  [[nodiscard]] std::vector<int> contacts() const {
    std::vector<int> contacts;
    contacts.reserve(sockets_.size());
    for (const auto& [peer, socket] : sockets_) contacts.push_back(peer);
    return contacts;
  }
  // Dials the peer if that is due, and delivers at most that many messages to it.
  void carry_to(FakeMessenger& peer, std::size_t most = SIZE_MAX) {
    Socket& socket = sockets_[peer.rank_];
    // Each host's kernel answers the other, whatever has become of the ranks.
    socket.hear(now_);
    peer.sockets_[rank_].hear(now_);
    if (socket.session == 0) dial(peer);
    for (; most > 0 && !socket.unsent.empty(); --most) {
      peer.deliver(rank_, std::move(socket.unsent.front()));
      socket.unsent.pop_front();
    }
    if (!dead_ || socket.session == 0 || !socket.unsent.empty()) return;
    reset(peer);
    peer.sockets_[rank_].trusts_refusal = true;
  }
  // Ends the connection, and loses what is in transit.
  void reset(FakeMessenger& peer) {
    for (Socket* socket : {&sockets_[peer.rank_], &peer.sockets_[rank_]}) {
      socket->session = 0;
      socket->unsent.clear();
    }
  }
  // The rank is gone, but its process keeps the connections.
  void destroy() {
    for (const auto& [peer, channel] : channels_) sockets_.at(peer).send({Type::no_such_rank});
    channels_.clear();
    gone_ = true;
  }
  // The process is gone. Its connections close after what it has sent.
  void kill() {
    channels_.clear();
    gone_ = dead_ = true;
  }

  std::function<void()> before_send = [] {};
  bool stopped = false;  // it makes and accepts no connection

 private:
  using Type = ControlMessage::Type;
  static constexpr std::size_t kBufferedMessages = 6;

  struct Socket {
    void send(const ControlMessage& message) {
      if (session != 0) unsent.push_back(message);
    }
    void hear(Time now) {
      if (now - heard_at > timeouts::kSilence) reachable_since = now;
      heard_at = now;
    }
    std::uint32_t session = 0;
    std::uint32_t sessions = 0;
    std::deque<ControlMessage> unsent;
    Time heard_at;
    Time reachable_since;
    bool trusts_refusal = false;  // this end made the last connection, or saw the peer close it
  };
  struct Channel {
    std::uint32_t opened_in = 0;
    std::uint32_t proved_in = 0;
    Refusal refusal = Refusal::none;
    std::deque<ControlMessage> inbox;
  };

  void dial(FakeMessenger& peer) {
    const auto channel = channels_.find(peer.rank_);
    if (channel == channels_.end() || stopped) return;
    if (peer.gone_) {
      channel->second.refusal = sockets_[peer.rank_].trusts_refusal ? Refusal::certain : Refusal::doubtful;
    } else if (!peer.stopped) {
      begin_session(peer.rank_, true);
      peer.begin_session(rank_, false);
    }
  }
  void begin_session(int peer, bool dialled) {
    Socket& socket = sockets_[peer];
    socket.session = ++socket.sessions;
    socket.trusts_refusal = dialled;
  }
  void deliver(int peer, ControlMessage message) {
    Socket& socket = sockets_[peer];
    if (message.type == Type::open_channel) {
      if (gone_ && !dead_) socket.send({Type::no_such_rank});
      if (!gone_) channels_[peer].proved_in = socket.session;
    }
    const auto found = channels_.find(peer);
    if (found == channels_.end()) return;
    Channel& channel = found->second;
    if (message.type == Type::no_such_rank) {
      channel.refusal = Refusal::disowned;
    } else if (channel.proved_in == socket.session) {
      channel.inbox.push_back(std::move(message));
    }
  }

  const int rank_;
  const Time& now_;
  std::map<int, Socket> sockets_;
  std::map<int, Channel> channels_;
  bool gone_ = false;
  bool dead_ = false;
};

}  // namespace tutti
