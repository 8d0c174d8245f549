#include "transport/socket/handshake.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "transport/socket/process.hpp"

namespace tutti {
namespace {

constexpr std::size_t kMostClients = 128;
constexpr int kMostHangUps = 20;

enum class Reading : std::uint8_t { partial, whole, closed };

Reading reading_of(ssize_t result) {
  return result == 0 || (errno != EAGAIN && errno != EINTR) ? Reading::closed : Reading::partial;
}

template <typename Body>
Reading read_into(Body& body, PartialRead& partial, const Descriptor& socket) {
  static_assert(sizeof body <= sizeof partial.tokens);
  const ssize_t got = recv(socket.get(), reinterpret_cast<char*>(&partial.tokens) + partial.received,
                           sizeof body - partial.received, 0);
  if (got <= 0) return reading_of(got);
  partial.received = (partial.received + got) % sizeof body;
  std::memcpy(static_cast<void*>(&body), &partial.tokens, sizeof body);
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

// It is false for TCP, where the kernel does not name the peer's user.
bool is_another_user(const Descriptor& socket) {
  int family = AF_UNIX;
  socklen_t length = sizeof family;
  getsockopt(socket.get(), SOL_SOCKET, SO_DOMAIN, &family, &length);
  ucred peer{};
  length = sizeof peer;
  return family == AF_UNIX &&
         (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid());
}

// The server's answer, with room for one descriptor.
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

Acceptor::Acceptor(ListeningSockets listeners) : listeners_(std::move(listeners)) {
  checked(hold_spare() ? 0 : -1, "make an eventfd");
}

Acceptor::Acceptor(ListeningSockets listeners, const Secret& secret) : Acceptor(std::move(listeners)) {
  add_secret(secret);
}

Acceptor::Acceptor(Descriptor listener, const Secret& secret) : Acceptor(ListeningSockets(1), secret) {
  listeners_.front() = std::move(listener);
}

void Acceptor::stop_listening() const {
  for (const Descriptor& listener : listeners_) shutdown(listener.get(), SHUT_RDWR);
}

std::vector<AcceptedConnection> Acceptor::step(Waits& waits) {
  std::vector<AcceptedConnection> accepted;
  for (PendingConnection& client : clients_) {
    if (waits.quiet(client.socket)) continue;
    client.challenge ? read_proof(client, accepted) : read_hello(client);
  }
  std::erase_if(clients_, [](const PendingConnection& client) {
    return !client.socket || (!client.challenge && steady_now() - client.since > timeouts::kHandshake);
  });
  while (!hold_spare() && !accepted.empty()) {
    if (drop_idlest()) continue;
    const std::string cause = std::generic_category().message(errno);
    throw AcceptError({tuttiSystemError, "cannot accept a rank's connection: " + cause},
                      accepted.back().secret_id);
  }
  for (const Descriptor& listener : listeners_) {
    if (waits.quiet(listener) || accept_one(listener)) waits.add(listener, POLLIN);
  }
  hold_spare();
  for (const PendingConnection& client : clients_) waits.add(client.socket, POLLIN);
  return accepted;
}

// Returns false if clients with a valid hello must finish first.
bool Acceptor::accept_one(const Descriptor& listener) {
  if (clients_.size() == kMostClients && !drop_idlest()) return false;
  PendingConnection client{.socket = {}, .since = steady_now()};
  while (!(client.socket = accept_from(listener))) {
    if (errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS) return true;
    if (spare_) {
      spare_ = Descriptor();
    } else if (clients_.empty()) {
      checked(-1, "accept a connection");
    } else if (!drop_idlest()) {
      return false;
    }
  }
  if (is_another_user(client.socket)) return true;
  read_hello(client);
  if (client.socket) clients_.push_back(std::move(client));
  const auto is_unknown = [](const PendingConnection& each) { return !each.challenge; };
  if (std::ranges::count_if(clients_, is_unknown) > kMostUnknown) drop_idlest();
  return true;
}

// Drops the oldest client that has sent no hello, or else the oldest of all if it is slow.
bool Acceptor::drop_idlest() {
  auto idlest = std::ranges::find_if(clients_, [](const PendingConnection& each) { return !each.challenge; });
  if (idlest == clients_.end()) {
    idlest = clients_.begin();
    if (clients_.empty() || steady_now() - idlest->since < timeouts::kHandshake) return false;
  }
  clients_.erase(idlest);
  return true;
}

bool Acceptor::hold_spare() {
  if (!spare_) spare_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  return static_cast<bool>(spare_);
}

void Acceptor::read_hello(PendingConnection& client) const {
  ClientHello hello{};
  const Reading reading = read_into(hello, client.partial, client.socket);
  if (reading == Reading::partial) return;
  Challenge challenge{.client = hello.token};
  const auto found = secrets_.find(hello.secret_id);
  // An overheard hello can be replayed, but holds only one place.
  const auto is_replayed = [&](const PendingConnection& other) {
    return other.challenge && other.challenge->client == challenge.client;
  };
  if (reading == Reading::whole && found != secrets_.end() &&
      found->second.verify(Proof::hello, challenge, hello.proof) &&
      std::ranges::none_of(clients_, is_replayed)) {
    challenge.server = random_token();
    client.challenge = challenge;
    client.secret_id = hello.secret_id;
    if (put(client.socket, ServerHello{challenge.server, found->second.prove(Proof::server, challenge)}))
      return;
  } else if (reading == Reading::whole) {
    put(client.socket, ServerHello{});  // another job's rank then tries its next address at once
  }
  client.socket = Descriptor();
}

void Acceptor::read_proof(PendingConnection& client, std::vector<AcceptedConnection>& accepted) const {
  ClientProof message{};
  const Reading reading = read_into(message, client.partial, client.socket);
  if (reading == Reading::partial) return;
  const Challenge challenge = client.challenge.value_or(Challenge{});
  const auto found = secrets_.find(client.secret_id);
  if (reading == Reading::whole && found != secrets_.end() &&
      found->second.verify(Proof::client, challenge, message.proof))
    accepted.push_back({std::move(client.socket), client.secret_id, challenge, message.header});
  client.socket = Descriptor();
}

Connector::Connector(std::vector<SocketAddress> addresses, const Secret& secret, ConnectionHeader header,
                     Traffic traffic)
    : secret_(secret), header_(header), traffic_(traffic) {
  for (SocketAddress& address : addresses) attempts_.push_back({std::move(address)});
  if (attempts_.empty()) failures_.tried = "nothing, as it has no network address";
}

bool Connector::sent_header() const {
  return std::ranges::count(attempts_, Stage::sent_header, &Attempt::stage) > 0;
}

std::uint32_t Connector::segments_received() const {
  std::uint32_t segments = 0;
  for (const Attempt& attempt : attempts_) {
    if (attempt.stage == Stage::sent_hello || attempt.stage == Stage::sent_header)
      segments += tutti::segments_received(attempt.socket);
  }
  return segments;
}

std::optional<ConnectResult> Connector::step(Waits& waits) {
  bool next_may_start = true;
  for (Attempt& attempt : attempts_) {
    // Only one server gets the header, so the other attempts pause once it is sent.
    if (sent_header() && attempt.stage != Stage::sent_header) continue;
    if (attempt.stage == Stage::idle && next_may_start) start(attempt);
    if (attempt.stage == Stage::connecting) {
      send_hello(attempt);
    } else if (attempt.stage == Stage::sent_hello) {
      send_header(attempt);
    } else if (std::optional<ConnectResult> result = read_answer(attempt)) {
      return result;
    }
    if (attempt.stage == Stage::failed) continue;
    if (attempt.stage == Stage::idle) {
      waits.within(timeouts::kTick / (attempt.hang_ups == 1 ? 200 : 10));
      next_may_start = false;
      continue;
    }
    const bool connecting = attempt.stage == Stage::connecting;
    waits.add(attempt.socket, connecting ? POLLOUT : POLLIN);
    next_may_start =
        steady_now() - attempt.since > (connecting ? timeouts::kHeadStart : timeouts::kHandshake);
  }
  if (std::ranges::all_of(attempts_, [](const Attempt& attempt) { return attempt.stage == Stage::failed; }))
    throw Unreachable(failures_);
  return std::nullopt;
}

ConnectResult Connector::finish(const std::function<void()>& waiting) {
  for (Waits waits;; waiting(), waits.sleep()) {
    if (std::optional<ConnectResult> result = step(waits)) return std::move(*result);
  }
}

void Connector::time_out() {
  for (Attempt& attempt : attempts_) {
    // The server may have accepted it, and would take an orderly close for this process's death.
    const linger reset{.l_onoff = 1, .l_linger = 0};
    if (attempt.socket) setsockopt(attempt.socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    if (attempt.stage != Stage::failed) give_up(attempt, "no answer");
  }
  throw Unreachable(failures_);
}

void Connector::start(Attempt& attempt) {
  const SocketAddress& address = attempt.address;
  try {
    attempt.socket = make_socket(address.storage.ss_family);
  } catch (const Error&) {
    if (errno != EAFNOSUPPORT) throw;
    return give_up(attempt, "this host has no IPv6");
  }
  if (traffic_ == Traffic::control) use_small_packets(attempt.socket);
  attempt.stage = Stage::connecting;
  attempt.since = steady_now();
  attempt.challenge = {.client = random_token()};
  attempt.partial = {};
  if (connect(attempt.socket.get(), reinterpret_cast<const sockaddr*>(&address.storage), address.length) ==
          0 ||
      errno == EINPROGRESS) {
    if (!is_another_user(attempt.socket)) return;
    failures_.ever_connected = failures_.met_another_user = true;
    return give_up(attempt, "another user's process holds it");
  }
  if (const int error = errno; error != EAGAIN)
    return give_up(attempt, std::generic_category().message(error), error == ECONNREFUSED);
  // A Unix socket's queue is full, but its server is there.
  attempt.stage = Stage::idle;
  attempt.socket = Descriptor();
}

void Connector::send_hello(Attempt& attempt) {
  const Challenge& challenge = attempt.challenge;
  if (put(attempt.socket,
          ClientHello{secret_.id(), challenge.client, secret_.prove(Proof::hello, challenge)})) {
    attempt.stage = Stage::sent_hello;
    failures_.ever_connected = true;
  } else if (errno == EPIPE || errno == ECONNRESET) {
    hung_up(attempt);
  } else if (const int error = errno; error != EAGAIN && error != EINTR) {
    give_up(attempt, std::generic_category().message(error), error == ECONNREFUSED);
  }
}

void Connector::send_header(Attempt& attempt) {
  ServerHello hello{};
  const Reading reading = read_into(hello, attempt.partial, attempt.socket);
  if (reading == Reading::partial) return;
  attempt.challenge.server = hello.token;
  if (reading == Reading::whole && !secret_.verify(Proof::server, attempt.challenge, hello.proof)) {
    give_up(attempt, "the program there does not know the id's secret", true);
  } else if (reading == Reading::whole &&
             put(attempt.socket, ClientProof{secret_.prove(Proof::client, attempt.challenge), header_})) {
    attempt.stage = Stage::sent_header;
  } else {
    hung_up(attempt);
  }
}

std::optional<ConnectResult> Connector::read_answer(Attempt& attempt) {
  if (attempt.stage != Stage::sent_header) return std::nullopt;
  FdMessage answer;
  const ssize_t got = recvmsg(attempt.socket.get(), &answer.message, MSG_CMSG_CLOEXEC);
  if (got == 1)
    return ConnectResult{std::move(attempt.socket), answer.verdict == 'y', answer.attachment(),
                         attempt.challenge};
  if (reading_of(got) == Reading::closed) hung_up(attempt);
  return std::nullopt;
}

void Connector::hung_up(Attempt& attempt) {
  if (++attempt.hang_ups == kMostHangUps) return give_up(attempt, "it hung up");
  attempt.stage = Stage::idle;
  attempt.socket = Descriptor();
}

void Connector::give_up(Attempt& attempt, std::string_view why, bool refused) {
  attempt.stage = Stage::failed;
  attempt.socket = Descriptor();
  failures_.refused |= refused && !attempt.address.is_ambiguous;
  failures_.tried += fmt::format("{}{} ({})", failures_.tried.empty() ? "" : ", ", attempt.address.name, why);
}

}  // namespace tutti
