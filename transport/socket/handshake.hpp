// How every connection begins, over TCP or a Unix socket: both ends prove the secret before anything else is
// believed. Neither side ever waits; each step adds what it needs to the thread's next sleep.
//
//   caller:   a knock: a fresh token, and a proof over it that sets it apart from strangers at once
//   listener: a fresh token, and its proof over both
//   caller:   its proof over both, and a greeting
//   listener: a verdict, perhaps with a descriptor
//
// On a Unix socket, each end first checks that the other is its own user, since descriptors may pass.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "transport/socket/secret.hpp"
#include "transport/waits.hpp"

namespace tutti {

// Does not block. A TCP socket sends at once, and finds out within half a minute that its peer is cut off.
Descriptor make_socket(int family);
void set_option(const Descriptor& socket, int level, int option, int value);

// The sockets of one listener: one for each address that it is bound to.
using ListeningSockets = std::vector<Descriptor>;

// Who calls, and what for.
struct ConnectionHeader {
  std::int32_t rank = 0;
  std::int32_t channel = 0;
  std::int32_t socket_index = 0;
};

// One handshake message as it trickles in.
struct PartialRead {
  std::array<Token, 2> tokens{};
  std::size_t received = 0;
};

struct AcceptedConnection {
  Descriptor socket;
  ConnectionHeader header;

  // False if the caller has gone.
  bool answer(bool welcome, const Descriptor& attachment = {}) const;  // NOLINT(modernize-use-nodiscard)
};

// The listening side. It hears all callers at once, and a stranger never takes the place of one that has
// knocked. A rank that is dropped calls again.
class Acceptor {
 public:
  // Callers that have not knocked yet. The oldest makes way for a new one.
  static constexpr int kMostUnknown = 16;

  Acceptor(ListeningSockets listeners, const Secret& secret);
  Acceptor(Descriptor listener, const Secret& secret);

  // Those who have just proved the secret, and await an answer. Throws if there is no descriptor for a rank.
  std::vector<AcceptedConnection> step(Waits& waits);

 private:
  struct PendingConnection {
    Descriptor socket;
    std::chrono::steady_clock::time_point since;
    std::optional<Challenge> challenge{};  // once it has knocked
    PartialRead partial{};
  };
  bool take_call(const Descriptor& listener);
  bool drop_idlest();
  bool hold_spare();
  void read_hello(PendingConnection& caller) const;
  void read_proof(PendingConnection& caller, std::vector<AcceptedConnection>& all_accepted) const;

  ListeningSockets listeners_;
  Descriptor spare_;  // given up when descriptors run out, to find out whether it is a rank that calls
  Secret secret_;
  std::vector<PendingConnection> callers_;  // the oldest first
};

struct SocketAddress {
  sockaddr_storage address{};
  socklen_t length = 0;
  std::string name;
};

struct ConnectResult {
  Descriptor socket;
  bool welcome = false;
  Descriptor attachment;
};

// What a Connector has found at the targets that have failed.
struct ConnectFailures {
  std::string tried;  // each target, with what happened there
  bool ever_connected = false;
  bool met_another_user = false;
};

struct Unreachable : Error, ConnectFailures {
  explicit Unreachable(const ConnectFailures& failures)
      : Error(tuttiRemoteError, fmt::format("cannot reach a rank: tried {}.", failures.tried)),
        ConnectFailures(failures) {}
};

// The calling side. It starts the targets one after another, and keeps the first that proves the secret.
class Connector {
 public:
  Connector(std::vector<SocketAddress> targets, const Secret& secret, ConnectionHeader header = {});

  // Throws Unreachable once all targets have failed. A listener that is merely slow is waited for.
  std::optional<ConnectResult> step(Waits& waits);
  // For a thread with nothing else to do. `waiting` runs before each sleep, and may throw.
  ConnectResult finish(const std::function<void()>& waiting);

 private:
  enum class Stage : std::uint8_t { idle, connecting, challenged, proved, failed };
  struct Attempt {
    SocketAddress target;
    Stage stage = Stage::idle;
    int hang_ups = 0;
    std::chrono::steady_clock::time_point since{};
    Descriptor socket{};
    Challenge challenge{};
    PartialRead partial{};
  };
  void start(Attempt& attempt);
  std::optional<ConnectResult> advance(Attempt& attempt);
  void give_up(Attempt& attempt, std::string_view why);
  void hung_up(Attempt& attempt);

  std::vector<Attempt> attempts_;
  Secret secret_;
  ConnectionHeader header_;
  ConnectFailures failures_;
};

}  // namespace tutti
