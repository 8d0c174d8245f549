#include "transport/socket/control_connection.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>

namespace tutti {
namespace {

struct Preamble {
  ControlMessage::Type type;
  std::uint16_t bytes;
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
  // A failure to allocate must not leave half a message behind.
  unsent_ += std::string(reinterpret_cast<const char*>(&preamble), sizeof preamble)
                 .append(message.body, 0, preamble.bytes);
  push();
}

// An error here shows up in receive(), after the peer's last messages.
void ControlConnection::push() {
  const ssize_t sent =
      unsent_.empty() ? 0 : ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent > 0) unsent_.erase(0, sent);
  // That call has taken the socket's error, so receive() would find an orderly end.
  if (sent < 0 && errno != EAGAIN && errno != EINTR && errno != EPIPE) was_reset_ = true;
}

bool ControlConnection::delivered() const {
  int unacknowledged = 0;
  ioctl(socket_.get(), TIOCOUTQ, &unacknowledged);
  return unsent_.empty() && unacknowledged == 0;
}

std::optional<ControlMessage> ControlConnection::receive(const Waits& waits) {
  push();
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
    unread_.reserve(unread_.size() + piece.size());
    const ssize_t got = recv(socket_.get(), piece.data(), piece.size(), 0);
    if (got > 0) {
      unread_.append(piece.data(), got);
      continue;
    }
    closed_by_peer_ = got == 0 && !was_reset_;
    if (got == 0) ended_ = "the connection closed";
    if (got < 0 && errno != EAGAIN && errno != EINTR) ended_ = std::generic_category().message(errno);
    return std::nullopt;
  }
}

void RedialedConnection::adopt(Descriptor socket, Time now) {
  sockaddr_storage peer{};
  socklen_t length = sizeof peer;
  if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer), &length) == 0)
    address_ = Address::of(reinterpret_cast<const sockaddr&>(peer));
  port_was_open_ |= dialer_ && (dialer_->is_connected() || dialer_->failures().ever_connected);
  connection_.emplace(std::move(socket));
  dialer_.reset();
  ++sessions_;
  closed_by_peer_ = false;
  note_life(now);
}

void RedialedConnection::note_life(Time now) {
  if (now <= heard_at_ && reachable_since_) return;
  if (!reachable_since_ || silent_for(now) > timeouts::kSilence) reachable_since_ = now;
  heard_at_ = now;
}

Seconds RedialedConnection::reachable_for(Time now) const {
  return silent_for(now) > timeouts::kSilence ? Seconds(0) : now - reachable_since_.value_or(now);
}

std::optional<Challenge> RedialedConnection::redial(
    Waits& waits, Time now, const std::function<std::optional<Dialer>()>& make_dialer) {
  if (connection_ && now >= next_check_) {
    next_check_ = now + timeouts::kSweep / 2;
    const std::uint32_t segments = segments_received(connection_->socket());
    if (segments != std::exchange(segments_, segments)) {
      note_life(now);
      if (dialer_ && !dialer_->sent_header()) dialer_.reset();
    }
  }
  if (!dialer_ && (!connection_ || silent_for(now) > timeouts::kSilence)) dialer_ = make_dialer();
  if (!dialer_) return std::nullopt;
  std::optional<ConnectResult> result = dialer_->step(waits, now);
  if (const std::optional<Time> heard = dialer_->heard_at()) note_life(*heard);
  if (!result) return std::nullopt;
  adopt(std::move(result->socket), now);
  port_was_open_ = true;
  return result->challenge;
}

void RedialedConnection::send(const ControlMessage& message) {
  if (connection_) connection_->send(message);
}

std::optional<ControlMessage> RedialedConnection::receive(const Waits& waits) {
  if (!connection_) return std::nullopt;
  std::optional<ControlMessage> message = connection_->receive(waits);
  if (!message && !connection_->ended().empty()) {
    closed_by_peer_ = connection_->closed_by_peer();
    connection_.reset();
  }
  return message;
}

void RedialedConnection::add_to(Waits& waits) const {
  if (connection_) connection_->add_to(waits);
}

}  // namespace tutti
