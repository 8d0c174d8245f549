#include "src/bootstrap/conversation.hpp"

#include <sys/socket.h>

#include <array>

namespace tutti {
namespace {

struct Preamble {
  Remark::Topic topic;
  std::uint16_t bytes;  // so no peer can make this end hold much
};

}  // namespace

Error Remark::as_error() const {
  const int code = as<std::uint8_t>();
  return {code > tuttiSuccess && code < tuttiInProgress ? static_cast<tuttiResult_t>(code) : tuttiRemoteError,
          body.substr(body.empty() ? 0 : 1)};
}

void Conversation::say(const Remark& remark) {
  const Preamble preamble{remark.topic,
                          static_cast<std::uint16_t>(std::min<std::size_t>(remark.body.size(), UINT16_MAX))};
  unsent_.append(reinterpret_cast<const char*>(&preamble), sizeof preamble)
      .append(remark.body, 0, preamble.bytes);
  push();
}

// An error here shows up in hear(), after what the peer said last.
void Conversation::push() {
  const ssize_t sent =
      unsent_.empty() ? 0 : send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent > 0) unsent_.erase(0, sent);
}

std::optional<Remark> Conversation::hear(const Waits& waits) {
  push();
  while (true) {
    Preamble preamble{};
    unread_.copy(reinterpret_cast<char*>(&preamble), sizeof preamble);
    if (unread_.size() >= sizeof preamble + preamble.bytes) {
      Remark remark{preamble.topic, unread_.substr(sizeof preamble, preamble.bytes)};
      unread_.erase(0, sizeof preamble + preamble.bytes);
      return remark;
    }
    if (!ended_.empty() || waits.quiet(socket_)) return std::nullopt;
    std::array<char, 8192> piece;
    const ssize_t got = recv(socket_.get(), piece.data(), piece.size(), 0);
    if (got > 0) {
      unread_.append(piece.data(), got);
      continue;
    }
    if (got == 0) ended_ = "the connection closed";
    if (got < 0 && errno != EAGAIN && errno != EINTR) ended_ = std::generic_category().message(errno);
    return std::nullopt;
  }
}

}  // namespace tutti
