#include "src/bootstrap/handout.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace tutti {
namespace {

constexpr int kPollMilliseconds = 100;
constexpr std::size_t kMaxCallers = 128;

// The exchange: the caller's token; the listener's answer; the caller's proof; one byte with the descriptor.
struct Answer {
  Token token;
  Token proof;
};

Descriptor make_socket() {
  return Descriptor(
      checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
}

// Calls bind or connect.
int at_address(decltype(connect)* action, const Descriptor& socket, const Secret& secret) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t length = secret.public_name().copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return action(socket.get(), reinterpret_cast<sockaddr*>(&address),
                offsetof(sockaddr_un, sun_path) + 1 + length);
}

// One packet, with room for one descriptor.
struct Envelope {
  Envelope(void* start, std::size_t bytes) : body{start, bytes} {
    message.msg_iov = &body;
    message.msg_iovlen = 1;
  }
  void add_room_for_descriptor() {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  iovec body;
  msghdr message{};
};

template <typename Body>
bool put(const Descriptor& socket, Body body, int attachment = -1) {
  Envelope envelope(&body, sizeof body);
  if (attachment >= 0) {
    envelope.add_room_for_descriptor();
    cmsghdr* control = CMSG_FIRSTHDR(&envelope.message);
    control->cmsg_len = CMSG_LEN(sizeof attachment);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(control), &attachment, sizeof attachment);
  }
  return sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL) == sizeof body;
}

// False for a hang-up, or a packet of any other size.
template <typename Body>
bool take(const Descriptor& socket, Body& body, Descriptor* attachment = nullptr) {
  Envelope envelope(&body, sizeof body);
  if (attachment) envelope.add_room_for_descriptor();
  if (recvmsg(socket.get(), &envelope.message, MSG_TRUNC | MSG_CMSG_CLOEXEC) != sizeof body) return false;
  if (!attachment) return true;
  const cmsghdr* control = CMSG_FIRSTHDR(&envelope.message);
  if (!control)
    fail(tuttiSystemError, "cannot receive a descriptor. Raise the limit on open files (ulimit -n).");
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(control), sizeof fd);
  *attachment = Descriptor(fd);
  return true;
}

struct Caller {
  enum class Stage : std::uint8_t { connected, answered, served };
  Descriptor socket;
  Challenge challenge{};
  Stage stage = Stage::connected;

  // Acts on the caller's next packet. False when the connection is finished with.
  bool hear(const Secret& secret, const Descriptor& item) {
    Token token{};
    if (stage == Stage::served || !take(socket, token)) return false;
    if (stage == Stage::connected) {
      challenge = {token, random_token()};
      stage = Stage::answered;
      return put(socket, Answer{challenge.listener, secret.prove(Side::listener, challenge)});
    }
    if (!secret.verify(Side::caller, challenge, token) || !put(socket, '!', item.get())) return false;
    stage = Stage::served;
    return true;
  }
};

void admit(const Descriptor& listener, std::vector<Caller>& callers) {
  Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) {
    if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) checked(-1, "accept a rank's connection");
    return;
  }
  // The oldest makes room; if it was a rank, it calls again.
  if (callers.size() == kMaxCallers) callers.erase(callers.begin());
  callers.push_back({std::move(socket)});
}

bool converse(const Secret& secret, Fetched& fetched, const std::function<void()>& waiting) {
  const Descriptor& socket = fetched.connection;
  const auto await = [&](auto& body, Descriptor* attachment) {
    pollfd wanted{socket.get(), POLLIN, 0};
    while (poll(&wanted, 1, kPollMilliseconds) <= 0) waiting();
    return take(socket, body, attachment);
  };
  Challenge challenge{.caller = random_token()};
  Answer answer{};
  if (!put(socket, challenge.caller) || !await(answer, nullptr)) return false;
  challenge.listener = answer.token;
  if (!secret.verify(Side::listener, challenge, answer.proof)) {
    fail(tuttiSystemError,
         "a program that does not know the id's secret holds the socket @{}. Make a new id.",
         secret.public_name());
  }
  char mark = 0;
  return put(socket, secret.prove(Side::caller, challenge)) && await(mark, &fetched.item);
}

}  // namespace

std::optional<Handout> Handout::open(const Secret& secret) {
  Descriptor listener = make_socket();
  const int bound = at_address(bind, listener, secret);
  if (bound < 0 && errno == EADDRINUSE) return std::nullopt;
  checked(bound, "bind a Unix socket");
  checked(listen(listener.get(), SOMAXCONN), "listen on a Unix socket");
  return Handout(secret, std::move(listener));
}

void Handout::serve(const Descriptor& item, const std::function<bool(int)>& finished) const {
  std::vector<Caller> callers;
  std::vector<pollfd> wanted;
  for (int served = 0; !finished(served);) {
    wanted.clear();
    for (const Caller& caller : callers) wanted.push_back({caller.socket.get(), POLLIN, 0});
    wanted.push_back({listener_.get(), POLLIN, 0});
    if (poll(wanted.data(), wanted.size(), kPollMilliseconds) <= 0) continue;
    for (std::size_t i = 0; i < callers.size(); ++i) {
      if (wanted[i].revents == 0) continue;
      if (!callers[i].hear(secret_, item)) {
        callers[i].socket = Descriptor();
      } else if (callers[i].stage == Caller::Stage::served) {
        ++served;
      }
    }
    std::erase_if(callers, [](const Caller& caller) { return !caller.socket; });
    if (wanted.back().revents != 0) admit(listener_, callers);
  }
}

std::optional<Fetched> fetch(const Secret& secret, const std::function<void()>& waiting) {
  for (bool reached = false;; waiting()) {
    Fetched fetched{.item = {}, .connection = make_socket()};
    if (at_address(connect, fetched.connection, secret) == 0) {
      reached = true;
      if (converse(secret, fetched, waiting)) return fetched;
    } else if (errno == ECONNREFUSED) {
      if (!reached) return std::nullopt;
      fail(tuttiRemoteError,
           "the rank that was letting this one in has died or given up. See its own error.");
    } else if (errno != EAGAIN) {
      checked(-1, "connect to a Unix socket");
    }
    poll(nullptr, 0, 1);
  }
}

}  // namespace tutti
