#include "transport/socket/fd_server.hpp"

#include "transport/socket/endpoint.hpp"

namespace tutti {

std::optional<FdServer> FdServer::open(const Secret& secret) {
  Descriptor listener = listen_on_unix(secret);
  if (!listener) return std::nullopt;
  return FdServer(Acceptor(std::move(listener), secret));
}

int FdServer::step(const Descriptor& item, Waits& waits) {
  std::erase_if(lingering_, [&](const AcceptedConnection& accepted) {
    char nothing = 0;
    const bool gone = !waits.quiet(accepted.socket) &&
                      (recv(accepted.socket.get(), &nothing, 1, 0) >= 0 || errno != EAGAIN);
    if (gone) disconnected_.push_back(accepted.header.as<int>());
    return gone;
  });
  for (AcceptedConnection& accepted : acceptor_.step(waits)) {
    if (accepted.answer(true, item)) ++served_;
    lingering_.push_back(std::move(accepted));
  }
  for (const AcceptedConnection& accepted : lingering_) waits.add(accepted.socket, POLLIN);
  return served_;
}

ConnectResult receive_fd(const Secret& secret, int rank, const std::function<void()>& waiting) {
  return Connector({unix_target(secret)}, secret, ConnectionHeader::of(rank)).finish(waiting);
}

}  // namespace tutti
