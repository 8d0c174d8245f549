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

#include "src/bootstrap/secret.hpp"
#include "transport/waits.hpp"

namespace tutti {

// Does not block. A TCP socket sends at once, and finds out within half a minute that its peer is cut off.
Descriptor make_socket(int family);
void set_option(const Descriptor& socket, int level, int option, int value);

// The sockets of one listener: one for each address that it is bound to.
using ListeningSockets = std::vector<Descriptor>;

// Who calls, and what for.
struct Greeting {
  std::int32_t rank = 0;
  std::int32_t channel = 0;
  std::int32_t strand = 0;
};

// One handshake message as it trickles in.
struct Scrap {
  std::array<Token, 2> tokens{};
  std::size_t received = 0;
};

struct Visitor {
  Descriptor socket;
  Greeting greeting;

  // False if the caller has gone.
  bool answer(bool welcome, const Descriptor& attachment = {}) const;  // NOLINT(modernize-use-nodiscard)
};

// The listening side. It hears all callers at once, and a stranger never takes the place of one that has
// knocked. A rank that is dropped calls again.
class Door {
 public:
  // Callers that have not knocked yet. The oldest makes way for a new one.
  static constexpr int kMostUnknown = 16;

  Door(ListeningSockets listeners, const Secret& secret);
  Door(Descriptor listener, const Secret& secret);

  // Those who have just proved the secret, and await an answer. Throws if there is no descriptor for a rank.
  std::vector<Visitor> step(Waits& waits);

 private:
  struct Caller {
    Descriptor socket;
    std::chrono::steady_clock::time_point since;
    std::optional<Challenge> challenge{};  // once it has knocked
    Scrap scrap{};
  };
  bool take_call(const Descriptor& listener);
  bool drop_idlest();
  bool hold_spare();
  void hear_knock(Caller& caller) const;
  void hear_proof(Caller& caller, std::vector<Visitor>& visitors) const;

  ListeningSockets listeners_;
  Descriptor spare_;  // given up when descriptors run out, to find out whether it is a rank that calls
  Secret secret_;
  std::vector<Caller> callers_;  // the oldest first
};

struct Target {
  sockaddr_storage address{};
  socklen_t length = 0;
  std::string name;
};

struct Answer {
  Descriptor socket;
  bool welcome = false;
  Descriptor attachment;
};

// What a Dial has found at the targets that have failed.
struct DialFailures {
  std::string tried;  // each target, with what happened there
  bool ever_connected = false;
  bool met_another_user = false;
};

struct Unreachable : Error, DialFailures {
  explicit Unreachable(const DialFailures& failures)
      : Error(tuttiRemoteError, fmt::format("cannot reach a rank: tried {}.", failures.tried)),
        DialFailures(failures) {}
};

// The calling side. It starts the targets one after another, and keeps the first that proves the secret.
class Dial {
 public:
  Dial(std::vector<Target> targets, const Secret& secret, Greeting greeting = {});

  // Throws Unreachable once all targets have failed. A listener that is merely slow is waited for.
  std::optional<Answer> step(Waits& waits);
  // For a thread with nothing else to do. `waiting` runs before each sleep, and may throw.
  Answer finish(const std::function<void()>& waiting);

 private:
  enum class Stage : std::uint8_t { idle, connecting, challenged, proved, failed };
  struct Attempt {
    Target target;
    Stage stage = Stage::idle;
    int hang_ups = 0;
    std::chrono::steady_clock::time_point since{};
    Descriptor socket{};
    Challenge challenge{};
    Scrap scrap{};
  };
  void start(Attempt& attempt);
  std::optional<Answer> advance(Attempt& attempt);
  void give_up(Attempt& attempt, std::string_view why);
  void hung_up(Attempt& attempt);

  std::vector<Attempt> attempts_;
  Secret secret_;
  Greeting greeting_;
  DialFailures failures_;
};

}  // namespace tutti
