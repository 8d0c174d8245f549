#include "transport/socket/control_connection.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>

namespace tutti {
namespace {

struct Preamble {
  ControlMessage::Type type;
  std::uint16_t bytes;  // so no peer can make this end hold much
};

}  // namespace

Error ControlMessage::as_error() const {
  const int code = as<std::uint8_t>();
  return {code > tuttiSuccess && code < tuttiInProgress ? static_cast<tuttiResult_t>(code) : tuttiRemoteError,
          body.substr(body.empty() ? 0 : 1)};
}

void ControlConnection::send(const ControlMessage& message) {
  const Preamble preamble{message.type,
                          static_cast<std::uint16_t>(std::min<std::size_t>(message.body.size(), UINT16_MAX))};
  unsent_.append(reinterpret_cast<const char*>(&preamble), sizeof preamble)
      .append(message.body, 0, preamble.bytes);
  push();
}

// An error here shows up in hear(), after what the peer said last.
void ControlConnection::push() {
  const ssize_t sent =
      unsent_.empty() ? 0 : ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent > 0) unsent_.erase(0, sent);
}

bool ControlConnection::delivered() const {
  int unacknowledged = 0;
  ioctl(socket_.get(), TIOCOUTQ, &unacknowledged);
  return unsent_.empty() && unacknowledged == 0;
}

// Keepalive rests while data is unacknowledged, and retransmission gives up only after a quarter of an hour.
// TCP_USER_TIMEOUT would also end the connection to a process that is merely stopped.
void ControlConnection::look_for_silence() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look_) return;
  next_look_ = now + std::chrono::milliseconds(500);
  constexpr unsigned kSilentMilliseconds = 20'000;
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
  if (info.tcpi_last_ack_recv < kSilentMilliseconds || (info.tcpi_retransmits < 2 && info.tcpi_probes < 2))
    return;
  cut_off_ = true;
  ended_ = "nothing has come from it for 20 s";
}

std::optional<ControlMessage> ControlConnection::receive(const Waits& waits) {
  push();
  look_for_silence();
  while (true) {
    Preamble preamble{};
    unread_.copy(reinterpret_cast<char*>(&preamble), sizeof preamble);
    if (unread_.size() >= sizeof preamble + preamble.bytes) {
      ControlMessage message{preamble.type, unread_.substr(sizeof preamble, preamble.bytes)};
      unread_.erase(0, sizeof preamble + preamble.bytes);
      return message;
    }
    if (!ended_.empty() || waits.quiet(socket_)) return std::nullopt;
    std::array<char, 8192> piece;
    const ssize_t got = recv(socket_.get(), piece.data(), piece.size(), 0);
    if (got > 0) {
      unread_.append(piece.data(), got);
      continue;
    }
    if (got == 0) ended_ = "the connection closed";
    if (got < 0 && errno != EAGAIN && errno != EINTR) {
      cut_off_ = errno != ECONNRESET && errno != EPIPE;
      ended_ = std::generic_category().message(errno);
    }
    return std::nullopt;
  }
}

}  // namespace tutti
