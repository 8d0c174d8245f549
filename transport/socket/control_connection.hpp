// Short control messages over an authenticated connection. Nothing here waits.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transport/socket/dialer.hpp"

namespace tutti {

// A body is made of records of one type, as they lie in memory. The types belong to the protocols.
struct ControlMessage {
  enum class Type : std::uint16_t {
    failure,
    // between a host's leader and the bootstrap root
    join,
    introduction,
    done,
    // from a launcher's id server
    id,
    // on a channel between two ranks
    open_channel,
    no_such_rank,
    hello,
    peer_infos,
    statuses,
    states,
    calls,
    link_request,
    goodbye
  };
  // No peer can make this end hold more for one message.
  static constexpr std::size_t kLongest = 60'000;

  Type type;
  std::string body{};

  template <typename Record>
  static ControlMessage of(Type type, const Record& record) {
    return {type, std::string(reinterpret_cast<const char*>(&record), sizeof record)};
  }
  static ControlMessage of(const Error& error) {
    return {Type::failure, static_cast<char>(error.code()) + std::string(error.what())};
  }

  // What a short body lacks reads as zero.
  template <typename Record>
  [[nodiscard]] Record as(std::size_t index = 0) const {
    Record record{};
    const std::string_view rest = std::string_view(body).substr(index * sizeof record);
    std::memcpy(static_cast<void*>(&record), rest.data(), std::min(rest.size(), sizeof record));
    return record;
  }
  template <typename Record>
  [[nodiscard]] std::vector<Record> as_list() const {
    std::vector<Record> records(body.size() / sizeof(Record));
    for (std::size_t i = 0; i < records.size(); ++i) records[i] = as<Record>(i);
    return records;
  }
  [[nodiscard]] Error as_error() const;
};

class ControlConnection {
 public:
  explicit ControlConnection(Descriptor socket) : socket_(std::move(socket)) {}

  void send(const ControlMessage& message);
  // Returns the next whole message, if any. Call it until there is none.
  std::optional<ControlMessage> receive(const Waits& waits);
  void add_to(Waits& waits) const { waits.add(socket_, unsent_.empty() ? POLLIN : POLLIN | POLLOUT); }

  // True if the peer's host has acknowledged all that was sent.
  [[nodiscard]] bool delivered() const;
  [[nodiscard]] bool backed_up() const { return !unsent_.empty(); }
  // Why nothing more will arrive. It is empty while the connection is open.
  [[nodiscard]] const std::string& ended() const { return ended_; }
  // True if it ended because the peer closed it, as a process's kernel does at its death, and not by a reset.
  [[nodiscard]] bool closed_by_peer() const { return closed_by_peer_; }
  [[nodiscard]] const Descriptor& socket() const { return socket_; }

 private:
  void push();

  Descriptor socket_;
  std::string unsent_;
  std::string unread_;
  std::string ended_;
  bool closed_by_peer_ = false;
  bool was_reset_ = false;
};

// A control connection that is dialled again when it ends or falls silent. Messages may be lost then, so its
// users send their state again whenever the session changes.
class RedialedConnection {
 public:
  explicit RedialedConnection(Time now) : heard_at_(now) {}

  // Takes a connection in place of the present one.
  void adopt(Descriptor socket, Time now);
  // Dials if that is due. `make_dialer` may return nothing, if the peer's address is not known yet. Returns
  // the challenge of a connection that it has just made.
  std::optional<Challenge> redial(Waits& waits, Time now,
                                  const std::function<std::optional<Dialer>()>& make_dialer);
  void restart_dial() { dialer_.reset(); }

  // A message that is sent while there is no connection is dropped.
  void send(const ControlMessage& message);
  std::optional<ControlMessage> receive(const Waits& waits);
  void add_to(Waits& waits) const;

  // Counts the connections so far. It is 0 while there is none.
  [[nodiscard]] std::uint32_t session() const { return connection_ ? sessions_ : 0; }
  [[nodiscard]] const std::optional<ControlConnection>& connection() const { return connection_; }
  [[nodiscard]] const std::optional<Dialer>& dialer() const { return dialer_; }
  // The peer's address on the last connection.
  [[nodiscard]] const std::optional<Address>& address() const { return address_; }

  // How long the peer's kernel has sent nothing, and how long it has not been silent.
  [[nodiscard]] Seconds silent_for(Time now) const { return now - heard_at_; }
  [[nodiscard]] Seconds reachable_for(Time now) const;
  // True if the last dial found the peer's host, but no such server there. A peer's death would also have
  // ended its connection, so while there is one a refusal must be the network's.
  [[nodiscard]] bool refused() const { return !connection_ && dialer_ && dialer_->failures().refused; }
  // False if a refusal may come from a firewall in front of a peer that is alive.
  [[nodiscard]] bool refusal_is_certain() const { return port_was_open_ || closed_by_peer_; }
  // The addresses of the last dial that failed, each with what happened there.
  [[nodiscard]] std::string tried() const { return dialer_ ? dialer_->failures().tried : ""; }

 private:
  void note_life(Time now);

  std::optional<ControlConnection> connection_;
  std::optional<Dialer> dialer_;
  std::optional<Address> address_;
  std::uint32_t sessions_ = 0;
  std::uint32_t segments_ = 0;
  bool port_was_open_ = false;  // a dial has reached the peer's port
  bool closed_by_peer_ = false;
  Time heard_at_;
  Time next_check_;
  std::optional<Time> reachable_since_;
};

}  // namespace tutti
