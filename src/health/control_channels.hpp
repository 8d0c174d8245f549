// Carries gossip over TCP. Two processes have one control connection between them, however many communicators
// they share. Each pair of ranks has a channel on it, on which both prove their communicator's secret.
#pragma once

#include <deque>

#include "src/health/messenger.hpp"
#include "src/health/status_table.hpp"
#include "transport/socket/shared_port.hpp"

namespace tutti {

// All its functions need the event loop's lock, the constructor and the destructor too.
class ControlChannels final : public Messenger {
 public:
  ControlChannels(const std::shared_ptr<SharedPort>& port, const Secret& secret, const StatusTable& table,
                  int rank, const EventLoop::OnError& on_error);
  ~ControlChannels() override;

  void open(int peer) override;
  void close(int peer) override;
  [[nodiscard]] std::vector<int> peers() const override;
  [[nodiscard]] State state(int peer, Time now) const override;
  void send(int peer, const ControlMessage& message) override;
  std::optional<ControlMessage> receive(int peer) override;
  [[nodiscard]] bool delivered(int peer) const override;
  [[nodiscard]] std::string tried(int peer) const override;
  // True if this process has ever taken a control connection.
  [[nodiscard]] bool has_accepted() const;

 private:
  class Connections;
  struct Connection;
  struct Envelope;
  struct Nodes;
  struct Channel {
    ControlChannels* owner;
    int rank;
    std::uint64_t address;
    Connection* connection;
    // The sessions in which this end, and the other, have proved the secret.
    std::uint32_t opened_in = 0;
    std::uint32_t proved_in = 0;
    Refusal refusal = Refusal::none;
    std::string tried{};
    std::deque<ControlMessage> inbox{};

    [[nodiscard]] bool refused() const { return refusal != Refusal::none; }
  };

  [[nodiscard]] Secret secret_of(int rank, std::uint64_t node) const;
  [[nodiscard]] Secret channel_secret(int from, int to) const;
  Channel& add(int peer, std::uint64_t address, Connection& connection);
  void deliver(Connection& connection, const Envelope& envelope, ControlMessage message);

  EventLoop& loop_;
  const Secret secret_;
  const StatusTable& table_;
  const int rank_;
  const std::uint64_t node_;
  const std::uint64_t address_;
  const EventLoop::OnError on_error_;
  const std::shared_ptr<Connections> connections_;
  std::map<int, Channel> channels_;
  const SharedPort::Server server_;
};

}  // namespace tutti
