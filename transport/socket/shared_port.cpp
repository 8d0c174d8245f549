#include "transport/socket/shared_port.hpp"

namespace tutti {

SharedPort::Server::Server(std::shared_ptr<SharedPort> port, const Secret& secret, OnConnection on_connection,
                           EventLoop::OnError on_error)
    : port_(std::move(port)),
      secret_id_(secret.id()),
      on_connection_(std::move(on_connection)),
      on_error_(std::move(on_error)) {
  const EventLoop::Lock held = port_->loop_.lock();
  port_->acceptor_.add_secret(secret);
  port_->servers_[secret_id_] = this;
}

SharedPort::Server::~Server() {
  const EventLoop::Lock held = port_->loop_.lock();
  port_->acceptor_.remove_secret(secret_id_);
  port_->servers_.erase(secret_id_);
}

std::shared_ptr<SharedPort> SharedPort::open(const ListenOptions& options) {
  return EventLoop::get().shared<SharedPort>(
      fmt::format("port {}-{} on {}", options.first_port, options.last_port, options.interfaces), options);
}

SharedPort::SharedPort(EventLoop& loop, Listener listener)
    : loop_(loop),
      endpoint_(listener.endpoint),
      acceptor_(std::move(listener.sockets)),
      // Nothing says whose client was left out, and it would wait for ever. So every server is told.
      task_(loop, std::bind_front(&SharedPort::step, this), [this](const Error& error) {
        for (const auto& [id, server] : servers_) server->on_error_(error);
      }) {}

SharedPort::~SharedPort() {
  task_.end();
  acceptor_.stop_listening();
}

void SharedPort::step(Waits& waits, Time now) try {
  for (AcceptedConnection& accepted : acceptor_.step(waits)) {
    const auto found = servers_.find(accepted.secret_id);
    if (found != servers_.end()) found->second->on_connection_(accepted, now);
  }
} catch (const AcceptError& error) {
  if (servers_.contains(error.secret_id)) servers_[error.secret_id]->on_error_(error);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a client that is dropped connects again
}

}  // namespace tutti
