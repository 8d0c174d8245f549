// How every connection begins, over TCP or a Unix socket: both ends prove a secret before anything else is
// believed. Neither side ever waits; each step adds what it needs to the thread's next sleep.
//
//   client: a hello, with the secret's public id, a fresh token and a proof over that token
//   server: a fresh token, and its proof over both
//   client: its proof over both, and a header that says who connects and what for
//   server: yes or no, perhaps with a descriptor
//
// On a Unix socket, each end first checks that the other is its own user, since descriptors may pass.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "transport/socket/endpoint.hpp"
#include "transport/waits.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

// Each protocol puts a record of its own type here.
struct ConnectionHeader {
  template <typename Record>
  static ConnectionHeader of(const Record& record) {
    static_assert(sizeof record <= sizeof(Token) && std::has_unique_object_representations_v<Record>);
    ConnectionHeader header;
    std::memcpy(header.bytes.data(), &record, sizeof record);
    return header;
  }
  template <typename Record>
  [[nodiscard]] Record as() const {
    Record record;
    std::memcpy(static_cast<void*>(&record), bytes.data(), sizeof record);
    return record;
  }

  Token bytes{};
};

struct ClientHello {
  Token secret_id;
  Token token;
  Token proof;
};

struct ServerHello {
  Token token;
  Token proof;
};

struct ClientProof {
  Token proof;
  ConnectionHeader header;
};

// One handshake message as it arrives.
struct PartialRead {
  std::array<Token, 3> tokens{};
  std::size_t received = 0;
};

struct AcceptedConnection {
  Descriptor socket;
  Token secret_id{};
  Challenge challenge;
  ConnectionHeader header;

  // Returns false if the client has gone.
  bool answer(bool welcome, const Descriptor& attachment = {}) const;  // NOLINT(modernize-use-nodiscard)
};

// Thrown when a client has proved a secret, but no descriptor is left for its connection.
struct AcceptError : Error {
  AcceptError(const Error& error, const Token& id) : Error(error), secret_id(id) {}
  Token secret_id;
};

// The server's side. It reads from all clients at once, and one that has proved nothing never takes the place
// of one whose hello was valid. A client that is dropped connects again.
class Acceptor {
 public:
  // The most clients that have yet to send their hello. The oldest makes way for a new one.
  static constexpr int kMostUnknown = 16;

  explicit Acceptor(ListeningSockets listeners);
  Acceptor(ListeningSockets listeners, const Secret& secret);
  Acceptor(Descriptor listener, const Secret& secret);

  void add_secret(const Secret& secret) { secrets_.emplace(secret.id(), secret); }
  void remove_secret(const Token& id) { secrets_.erase(id); }
  // Frees the port at once, even if another thread is still polling it.
  void stop_listening() const;

  // Returns the clients that have just proved a secret, and await an answer.
  std::vector<AcceptedConnection> step(Waits& waits);

 private:
  struct PendingConnection {
    Descriptor socket;
    Time since;
    std::optional<Challenge> challenge{};  // set by a valid hello
    Token secret_id{};
    PartialRead partial{};
  };
  bool accept_one(const Descriptor& listener);
  bool drop_idlest();
  bool hold_spare();
  void read_hello(PendingConnection& client) const;
  void read_proof(PendingConnection& client, std::vector<AcceptedConnection>& accepted) const;

  ListeningSockets listeners_;
  Descriptor spare_;  // closed when descriptors run out, to find out whether it is a rank that connects
  std::map<Token, Secret> secrets_;
  std::vector<PendingConnection> clients_;  // the oldest first
};

struct ConnectResult {
  Descriptor socket;
  bool welcome = false;
  Descriptor attachment;
  Challenge challenge;
};

// What a Connector has found at the addresses that have failed.
struct ConnectFailures {
  std::string tried;     // each address, with what happened there
  bool refused = false;  // the server's own host has answered, and has no such server
  bool ever_connected = false;
  bool met_another_user = false;
};

struct Unreachable : Error, ConnectFailures {
  explicit Unreachable(const ConnectFailures& failures)
      : Error(tuttiRemoteError, fmt::format("cannot reach a rank: tried {}.", failures.tried)),
        ConnectFailures(failures) {}
};

// Control connections use small packets, so that they still work on a path that drops large ones.
enum class Traffic : std::uint8_t { control, data };

// The client's side. It starts the addresses one after another, and keeps the first that proves the secret.
class Connector {
 public:
  Connector(std::vector<SocketAddress> addresses, const Secret& secret, ConnectionHeader header = {},
            Traffic traffic = Traffic::control);

  // Throws Unreachable once all addresses have failed. A server that is merely slow is waited for.
  std::optional<ConnectResult> step(Waits& waits);
  // Steps until the end, for a thread with nothing else to do. `waiting` runs before each sleep, and may
  // throw.
  ConnectResult finish(const std::function<void()>& waiting);
  // Gives up the addresses that are still being tried, and throws Unreachable.
  [[noreturn]] void time_out();

  // True once the header has been sent, so that the server may have accepted the connection.
  [[nodiscard]] bool sent_header() const;
  // The TCP segments that have come from servers. It is 0 while no address has connected.
  [[nodiscard]] std::uint32_t segments_received() const;

 private:
  enum class Stage : std::uint8_t { idle, connecting, sent_hello, sent_header, failed };
  struct Attempt {
    SocketAddress address;
    Stage stage = Stage::idle;
    int hang_ups = 0;
    Time since{};
    Descriptor socket{};
    Challenge challenge{};
    PartialRead partial{};
  };
  void start(Attempt& attempt);
  void send_hello(Attempt& attempt);
  void send_header(Attempt& attempt);
  std::optional<ConnectResult> read_answer(Attempt& attempt);
  void give_up(Attempt& attempt, std::string_view why, bool refused = false);
  void hung_up(Attempt& attempt);

  std::vector<Attempt> attempts_;
  Secret secret_;
  ConnectionHeader header_;
  Traffic traffic_;
  ConnectFailures failures_;
};

}  // namespace tutti
