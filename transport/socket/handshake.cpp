#include "transport/socket/handshake.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>

#include "include/tutti/detail/os/out_of_memory.hpp"
#include "transport/socket/process.hpp"

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMostCallers = 128;
constexpr int kMostHangUps = 20;
// How long a target has to itself before the next is tried beside it.
constexpr std::chrono::milliseconds kHeadStartToConnect{250};
constexpr std::chrono::seconds kHeadStartToAnswer{2};

enum class Reading : std::uint8_t { partial, whole, closed };

Reading reading_of(ssize_t result) {
  return result == 0 || (errno != EAGAIN && errno != EINTR) ? Reading::closed : Reading::partial;
}

Reading read_into(PartialRead& partial, const Descriptor& socket, std::size_t bytes) {
  const ssize_t got = recv(socket.get(), reinterpret_cast<char*>(&partial.tokens) + partial.received,
                           bytes - partial.received, 0);
  if (got <= 0) return reading_of(got);
  partial.received = (partial.received + got) % bytes;
  return partial.received == 0 ? Reading::whole : Reading::partial;
}

// A new connection always has room for these few bytes.
template <typename Body>
bool put(const Descriptor& socket, const Body& body) {
  return send(socket.get(), &body, sizeof body, MSG_NOSIGNAL) == sizeof body;
}

Descriptor accept_from(const Descriptor& listener) {
  return own_socket([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

// False for TCP, where the kernel does not name the peer's user.
bool is_another_user(const Descriptor& socket) {
  int family = AF_UNIX;
  socklen_t length = sizeof family;
  getsockopt(socket.get(), SOL_SOCKET, SO_DOMAIN, &family, &length);
  ucred peer{};
  length = sizeof peer;
  return family == AF_UNIX &&
         (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid());
}

using TokenAndProof = std::array<Token, 2>;

struct Credentials {
  Token proof;
  ConnectionHeader header;
};

// The verdict, with room for one descriptor.
struct FdMessage {
  FdMessage() {
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
  FdMessage(const FdMessage&) = delete;

  Descriptor attachment() {
    errno = EMFILE;
    checked((message.msg_flags & MSG_CTRUNC) != 0 ? -1 : 0, "receive a descriptor");
    int fd = -1;
    if (const cmsghdr* first = CMSG_FIRSTHDR(&message)) std::memcpy(&fd, CMSG_DATA(first), sizeof fd);
    return Descriptor(fd);
  }

  char verdict = 0;
  iovec body{&verdict, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

}  // namespace

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

Descriptor make_socket(int family) {
  Descriptor made = own_socket([&] { return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  checked(made.get(), "make a socket");
  if (family == AF_UNIX) return made;
  // Accepted sockets inherit these.
  set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(made, IPPROTO_TCP, TCP_SYNCNT, 3);
  set_option(made, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(made, IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set_option(made, IPPROTO_TCP, TCP_KEEPINTVL, 3);
  set_option(made, IPPROTO_TCP, TCP_KEEPCNT, 5);
  return made;
}

bool AcceptedConnection::answer(bool welcome, const Descriptor& attachment) const {
  FdMessage fd_message;
  fd_message.verdict = welcome ? 'y' : 'n';
  cmsghdr* control = CMSG_FIRSTHDR(&fd_message.message);
  const int fd = attachment.get();
  control->cmsg_len = CMSG_LEN(sizeof fd);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(control), &fd, sizeof fd);
  if (!attachment) fd_message.message.msg_controllen = 0;
  return sendmsg(socket.get(), &fd_message.message, MSG_NOSIGNAL) == 1;
}

Acceptor::Acceptor(ListeningSockets listeners, const Secret& secret)
    : listeners_(std::move(listeners)), secret_(secret) {
  checked(hold_spare() ? 0 : -1, "make an eventfd");
}

Acceptor::Acceptor(Descriptor listener, const Secret& secret) : Acceptor(ListeningSockets(1), secret) {
  listeners_.front() = std::move(listener);
}

std::vector<AcceptedConnection> Acceptor::step(Waits& waits) {
  std::vector<AcceptedConnection> all_accepted;
  for (PendingConnection& caller : callers_) {
    if (waits.quiet(caller.socket)) continue;
    caller.challenge ? read_proof(caller, all_accepted) : read_hello(caller);
  }
  std::erase_if(callers_, [](const PendingConnection& caller) {
    return !caller.socket || (!caller.challenge && Clock::now() - caller.since > kHeadStartToAnswer);
  });
  while (!hold_spare() && !all_accepted.empty()) {
    if (!drop_idlest()) checked(-1, "accept a rank's connection");
  }
  for (const Descriptor& listener : listeners_) {
    if (waits.quiet(listener) || take_call(listener)) waits.add(listener, POLLIN);
  }
  hold_spare();
  for (const PendingConnection& caller : callers_) waits.add(caller.socket, POLLIN);
  return all_accepted;
}

// False if callers that have knocked must finish first.
bool Acceptor::take_call(const Descriptor& listener) {
  if (callers_.size() == kMostCallers && !drop_idlest()) return false;
  PendingConnection caller{.socket = {}, .since = Clock::now()};
  while (!(caller.socket = accept_from(listener))) {
    if (errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS) return true;
    listeners_shortage = errno;
    if (spare_) {
      spare_ = Descriptor();
    } else if (callers_.empty()) {
      checked(-1, "accept a connection");
    } else if (!drop_idlest()) {
      return false;
    }
  }
  if (is_another_user(caller.socket)) return true;
  read_hello(caller);
  if (caller.socket) callers_.push_back(std::move(caller));
  if (std::ranges::count_if(callers_, [](const PendingConnection& each) { return !each.challenge; }) >
      kMostUnknown)
    drop_idlest();
  return true;
}

// The oldest that has not knocked, or else the oldest of all, if it dawdles.
bool Acceptor::drop_idlest() {
  auto idlest =
      std::ranges::find_if(callers_, [](const PendingConnection& caller) { return !caller.challenge; });
  if (idlest == callers_.end()) {
    idlest = callers_.begin();
    if (callers_.empty() || Clock::now() - idlest->since < kHeadStartToAnswer) return false;
  }
  callers_.erase(idlest);
  return true;
}

bool Acceptor::hold_spare() {
  if (!spare_) spare_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  return static_cast<bool>(spare_);
}

void Acceptor::read_hello(PendingConnection& caller) const {
  const Reading reading = read_into(caller.partial, caller.socket, sizeof(TokenAndProof));
  if (reading == Reading::partial) return;
  Challenge challenge{.caller = caller.partial.tokens[0]};
  // An overheard knock can be repeated, but holds only one place.
  const auto repeats = [&](const PendingConnection& other) {
    return other.challenge && other.challenge->caller == challenge.caller;
  };
  if (reading == Reading::whole && secret_.verify(Proof::hello, challenge, caller.partial.tokens[1]) &&
      std::ranges::none_of(callers_, repeats)) {
    challenge.listener = random_token();
    caller.challenge = challenge;
    if (put(caller.socket, TokenAndProof{challenge.listener, secret_.prove(Proof::listener, challenge)}))
      return;
  } else if (reading == Reading::whole) {
    put(caller.socket, TokenAndProof{});  // so that another job's rank tries its next address at once
  }
  caller.socket = Descriptor();
}

void Acceptor::read_proof(PendingConnection& caller, std::vector<AcceptedConnection>& all_accepted) const {
  const Reading reading = read_into(caller.partial, caller.socket, sizeof(Credentials));
  if (reading == Reading::partial) return;
  if (reading == Reading::whole &&
      secret_.verify(Proof::caller, *caller.challenge, caller.partial.tokens[0])) {
    AcceptedConnection& accepted =
        all_accepted.emplace_back(AcceptedConnection{std::move(caller.socket), {}});
    std::memcpy(static_cast<void*>(&accepted.header), caller.partial.tokens[1].data(),
                sizeof(ConnectionHeader));
  }
  caller.socket = Descriptor();
}

Connector::Connector(std::vector<SocketAddress> targets, const Secret& secret, ConnectionHeader header)
    : secret_(secret), header_(header) {
  for (SocketAddress& target : targets) attempts_.push_back({std::move(target)});
  if (attempts_.empty()) failures_.tried = "nothing, as it has no network address";
}

std::optional<ConnectResult> Connector::step(Waits& waits) {
  // Only one listener hears the greeting, so the others pause once it has.
  const auto chosen = [&] { return std::ranges::find(attempts_, Stage::proved, &Attempt::stage); };
  bool next_may_start = true;
  for (Attempt& attempt : attempts_) {
    if (chosen() != attempts_.end() && attempt.stage != Stage::proved) continue;
    if (attempt.stage == Stage::idle && next_may_start) start(attempt);
    if (std::optional<ConnectResult> answer = advance(attempt)) return answer;
    if (attempt.stage == Stage::failed) continue;
    if (attempt.stage == Stage::idle) {
      waits.within(std::chrono::milliseconds(attempt.hang_ups > 0 ? 10 : 50));
      next_may_start = false;
      continue;
    }
    waits.add(attempt.socket, attempt.stage == Stage::connecting ? POLLOUT : POLLIN);
    next_may_start = Clock::now() - attempt.since >
                     (attempt.stage == Stage::connecting ? kHeadStartToConnect : kHeadStartToAnswer);
  }
  if (std::ranges::all_of(attempts_, [](const Attempt& attempt) { return attempt.stage == Stage::failed; }))
    throw Unreachable(failures_);
  return std::nullopt;
}

ConnectResult Connector::finish(const std::function<void()>& waiting) {
  for (Waits waits;; waiting(), waits.sleep()) {
    if (std::optional<ConnectResult> answer = step(waits)) return std::move(*answer);
  }
}

void Connector::start(Attempt& attempt) {
  const SocketAddress& target = attempt.target;
  try {
    attempt.socket = make_socket(target.address.ss_family);
  } catch (const Error&) {
    if (errno != EAFNOSUPPORT) throw;
    return give_up(attempt, "this host has no IPv6");
  }
  attempt.stage = Stage::connecting;
  attempt.since = Clock::now();
  attempt.challenge = {.caller = random_token()};
  attempt.partial = {};
  if (connect(attempt.socket.get(), reinterpret_cast<const sockaddr*>(&target.address), target.length) == 0 ||
      errno == EINPROGRESS) {
    if (!is_another_user(attempt.socket)) return;
    failures_.ever_connected = failures_.met_another_user = true;
    return give_up(attempt, "another user's process holds it");
  }
  if (errno != EAGAIN) return give_up(attempt, std::generic_category().message(errno));
  // A Unix socket's queue is full, but its listener is there.
  attempt.stage = Stage::idle;
  attempt.socket = Descriptor();
}

std::optional<ConnectResult> Connector::advance(Attempt& attempt) {
  if (attempt.stage == Stage::connecting) {
    if (put(attempt.socket,
            TokenAndProof{attempt.challenge.caller, secret_.prove(Proof::hello, attempt.challenge)})) {
      attempt.stage = Stage::challenged;
      failures_.ever_connected = true;
    } else if (errno == EPIPE || errno == ECONNRESET) {
      hung_up(attempt);
    } else if (errno != EAGAIN && errno != EINTR) {
      give_up(attempt, std::generic_category().message(errno));
    }
  } else if (attempt.stage == Stage::challenged) {
    const Reading reading = read_into(attempt.partial, attempt.socket, sizeof(TokenAndProof));
    if (reading == Reading::partial) return std::nullopt;
    attempt.challenge.listener = attempt.partial.tokens[0];
    if (reading == Reading::whole &&
        !secret_.verify(Proof::listener, attempt.challenge, attempt.partial.tokens[1])) {
      give_up(attempt, "another program, which does not know the id's secret");
    } else if (reading == Reading::whole &&
               put(attempt.socket, Credentials{secret_.prove(Proof::caller, attempt.challenge), header_})) {
      attempt.stage = Stage::proved;
    } else {
      hung_up(attempt);
    }
  } else if (attempt.stage == Stage::proved) {
    FdMessage fd_message;
    const ssize_t got = recvmsg(attempt.socket.get(), &fd_message.message, MSG_CMSG_CLOEXEC);
    if (got == 1)
      return ConnectResult{std::move(attempt.socket), fd_message.verdict == 'y', fd_message.attachment()};
    if (reading_of(got) == Reading::closed) hung_up(attempt);
  }
  return std::nullopt;
}

void Connector::hung_up(Attempt& attempt) {
  if (++attempt.hang_ups == kMostHangUps) return give_up(attempt, "it hung up");
  attempt.stage = Stage::idle;
  attempt.socket = Descriptor();
}

void Connector::give_up(Attempt& attempt, std::string_view why) {
  attempt.stage = Stage::failed;
  attempt.socket = Descriptor();
  failures_.tried += fmt::format("{}{} ({})", failures_.tried.empty() ? "" : ", ", attempt.target.name, why);
}

}  // namespace tutti
