#include "src/bootstrap/handshake.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>

#include "src/bootstrap/last_words.hpp"
#include "src/bootstrap/process.hpp"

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

Reading read_into(Scrap& scrap, const Descriptor& socket, std::size_t bytes) {
  const ssize_t got =
      recv(socket.get(), reinterpret_cast<char*>(&scrap.tokens) + scrap.received, bytes - scrap.received, 0);
  if (got <= 0) return reading_of(got);
  scrap.received = (scrap.received + got) % bytes;
  return scrap.received == 0 ? Reading::whole : Reading::partial;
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
  Greeting greeting;
};

// The verdict, with room for one descriptor.
struct Envelope {
  Envelope() {
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
  Envelope(const Envelope&) = delete;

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

bool Visitor::answer(bool welcome, const Descriptor& attachment) const {
  Envelope envelope;
  envelope.verdict = welcome ? 'y' : 'n';
  cmsghdr* control = CMSG_FIRSTHDR(&envelope.message);
  const int fd = attachment.get();
  control->cmsg_len = CMSG_LEN(sizeof fd);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(control), &fd, sizeof fd);
  if (!attachment) envelope.message.msg_controllen = 0;
  return sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL) == 1;
}

Door::Door(ListeningSockets listeners, const Secret& secret)
    : listeners_(std::move(listeners)), secret_(secret) {
  checked(hold_spare() ? 0 : -1, "make an eventfd");
}

Door::Door(Descriptor listener, const Secret& secret) : Door(ListeningSockets(1), secret) {
  listeners_.front() = std::move(listener);
}

std::vector<Visitor> Door::step(Waits& waits) {
  std::vector<Visitor> visitors;
  for (Caller& caller : callers_) {
    if (waits.quiet(caller.socket)) continue;
    caller.challenge ? hear_proof(caller, visitors) : hear_knock(caller);
  }
  std::erase_if(callers_, [](const Caller& caller) {
    return !caller.socket || (!caller.challenge && Clock::now() - caller.since > kHeadStartToAnswer);
  });
  while (!hold_spare() && !visitors.empty()) {
    if (!drop_idlest()) checked(-1, "accept a rank's connection");
  }
  for (const Descriptor& listener : listeners_) {
    if (waits.quiet(listener) || take_call(listener)) waits.add(listener, POLLIN);
  }
  hold_spare();
  for (const Caller& caller : callers_) waits.add(caller.socket, POLLIN);
  return visitors;
}

// False if callers that have knocked must finish first.
bool Door::take_call(const Descriptor& listener) {
  if (callers_.size() == kMostCallers && !drop_idlest()) return false;
  Caller caller{.socket = {}, .since = Clock::now()};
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
  hear_knock(caller);
  if (caller.socket) callers_.push_back(std::move(caller));
  if (std::ranges::count_if(callers_, [](const Caller& each) { return !each.challenge; }) > kMostUnknown)
    drop_idlest();
  return true;
}

// The oldest that has not knocked, or else the oldest of all, if it dawdles.
bool Door::drop_idlest() {
  auto idlest = std::ranges::find_if(callers_, [](const Caller& caller) { return !caller.challenge; });
  if (idlest == callers_.end()) {
    idlest = callers_.begin();
    if (callers_.empty() || Clock::now() - idlest->since < kHeadStartToAnswer) return false;
  }
  callers_.erase(idlest);
  return true;
}

bool Door::hold_spare() {
  if (!spare_) spare_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  return static_cast<bool>(spare_);
}

void Door::hear_knock(Caller& caller) const {
  const Reading reading = read_into(caller.scrap, caller.socket, sizeof(TokenAndProof));
  if (reading == Reading::partial) return;
  Challenge challenge{.caller = caller.scrap.tokens[0]};
  // An overheard knock can be repeated, but holds only one place.
  const auto repeats = [&](const Caller& other) {
    return other.challenge && other.challenge->caller == challenge.caller;
  };
  if (reading == Reading::whole && secret_.verify(Proof::knock, challenge, caller.scrap.tokens[1]) &&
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

void Door::hear_proof(Caller& caller, std::vector<Visitor>& visitors) const {
  const Reading reading = read_into(caller.scrap, caller.socket, sizeof(Credentials));
  if (reading == Reading::partial) return;
  if (reading == Reading::whole && secret_.verify(Proof::caller, *caller.challenge, caller.scrap.tokens[0])) {
    Visitor& visitor = visitors.emplace_back(Visitor{std::move(caller.socket), {}});
    std::memcpy(static_cast<void*>(&visitor.greeting), caller.scrap.tokens[1].data(), sizeof(Greeting));
  }
  caller.socket = Descriptor();
}

Dial::Dial(std::vector<Target> targets, const Secret& secret, Greeting greeting)
    : secret_(secret), greeting_(greeting) {
  for (Target& target : targets) attempts_.push_back({std::move(target)});
  if (attempts_.empty()) failures_.tried = "nothing, as it has no network address";
}

std::optional<Answer> Dial::step(Waits& waits) {
  // Only one listener hears the greeting, so the others pause once it has.
  const auto chosen = [&] { return std::ranges::find(attempts_, Stage::proved, &Attempt::stage); };
  bool next_may_start = true;
  for (Attempt& attempt : attempts_) {
    if (chosen() != attempts_.end() && attempt.stage != Stage::proved) continue;
    if (attempt.stage == Stage::idle && next_may_start) start(attempt);
    if (std::optional<Answer> answer = advance(attempt)) return answer;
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

Answer Dial::finish(const std::function<void()>& waiting) {
  for (Waits waits;; waiting(), waits.sleep()) {
    if (std::optional<Answer> answer = step(waits)) return std::move(*answer);
  }
}

void Dial::start(Attempt& attempt) {
  const Target& target = attempt.target;
  try {
    attempt.socket = make_socket(target.address.ss_family);
  } catch (const Error&) {
    if (errno != EAFNOSUPPORT) throw;
    return give_up(attempt, "this host has no IPv6");
  }
  attempt.stage = Stage::connecting;
  attempt.since = Clock::now();
  attempt.challenge = {.caller = random_token()};
  attempt.scrap = {};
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

std::optional<Answer> Dial::advance(Attempt& attempt) {
  if (attempt.stage == Stage::connecting) {
    if (put(attempt.socket,
            TokenAndProof{attempt.challenge.caller, secret_.prove(Proof::knock, attempt.challenge)})) {
      attempt.stage = Stage::challenged;
      failures_.ever_connected = true;
    } else if (errno == EPIPE || errno == ECONNRESET) {
      hung_up(attempt);
    } else if (errno != EAGAIN && errno != EINTR) {
      give_up(attempt, std::generic_category().message(errno));
    }
  } else if (attempt.stage == Stage::challenged) {
    const Reading reading = read_into(attempt.scrap, attempt.socket, sizeof(TokenAndProof));
    if (reading == Reading::partial) return std::nullopt;
    attempt.challenge.listener = attempt.scrap.tokens[0];
    if (reading == Reading::whole &&
        !secret_.verify(Proof::listener, attempt.challenge, attempt.scrap.tokens[1])) {
      give_up(attempt, "another program, which does not know the id's secret");
    } else if (reading == Reading::whole &&
               put(attempt.socket, Credentials{secret_.prove(Proof::caller, attempt.challenge), greeting_})) {
      attempt.stage = Stage::proved;
    } else {
      hung_up(attempt);
    }
  } else if (attempt.stage == Stage::proved) {
    Envelope envelope;
    const ssize_t got = recvmsg(attempt.socket.get(), &envelope.message, MSG_CMSG_CLOEXEC);
    if (got == 1) return Answer{std::move(attempt.socket), envelope.verdict == 'y', envelope.attachment()};
    if (reading_of(got) == Reading::closed) hung_up(attempt);
  }
  return std::nullopt;
}

void Dial::hung_up(Attempt& attempt) {
  if (++attempt.hang_ups == kMostHangUps) return give_up(attempt, "it hung up");
  attempt.stage = Stage::idle;
  attempt.socket = Descriptor();
}

void Dial::give_up(Attempt& attempt, std::string_view why) {
  attempt.stage = Stage::failed;
  attempt.socket = Descriptor();
  failures_.tried += fmt::format("{}{} ({})", failures_.tried.empty() ? "" : ", ", attempt.target.name, why);
}

}  // namespace tutti
