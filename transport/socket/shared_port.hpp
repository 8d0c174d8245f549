// The one TCP port of a process. The secret that a client proves says which of the process's servers it
// wants.
#pragma once

#include "transport/socket/event_loop.hpp"
#include "transport/socket/handshake.hpp"

namespace tutti {

class SharedPort {
 public:
  // Takes the connections that prove one secret, while it lasts. Its functions run on the control thread.
  class Server {
   public:
    using OnConnection = std::function<void(AcceptedConnection&, Time now)>;
    Server(std::shared_ptr<SharedPort> port, const Secret& secret, OnConnection on_connection,
           EventLoop::OnError on_error);
    Server(const Server&) = delete;
    ~Server();

   private:
    friend class SharedPort;
    const std::shared_ptr<SharedPort> port_;
    const Token secret_id_;
    const OnConnection on_connection_;
    const EventLoop::OnError on_error_;
  };

  // The port stays open while anybody holds it. Options that differ give different ports.
  static std::shared_ptr<SharedPort> open(const ListenOptions& options);
  SharedPort(EventLoop& loop, const ListenOptions& options) : SharedPort(loop, listen_on_tcp(options)) {}
  ~SharedPort();

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] EventLoop& loop() const { return loop_; }

 private:
  SharedPort(EventLoop& loop, Listener listener);
  void step(Waits& waits, Time now);

  EventLoop& loop_;
  const Endpoint endpoint_;
  Acceptor acceptor_;
  std::map<Token, const Server*> servers_;
  EventLoop::Task task_;
};

}  // namespace tutti
