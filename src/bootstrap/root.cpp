#include "src/bootstrap/root.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <future>
#include <list>

#include "include/tutti/detail/os/out_of_memory.hpp"
#include "transport/socket/control_connection.hpp"
#include "transport/socket/handshake.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti {
namespace {

class BootstrapRoot {
 public:
  BootstrapRoot(ListeningSockets listeners, const Secret& secret, std::optional<KeyServer> key)
      : acceptor_(std::move(listeners), root_secret(secret)), key_(std::move(key)) {}

  void run(const std::stop_token& stop) try {
    for (Waits waits; !stop.stop_requested() && step(waits);) waits.sleep();
  } catch (const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error)) listeners_shortage = ENOMEM;
    error_or_oom([&] { return give_up(error); });
  }

 private:
  // False when there is no more to do.
  bool step(Waits& waits) {
    for (AcceptedConnection& accepted : let_in(waits)) {
      if (!accepted.answer(true)) continue;
      Host& host =
          hosts_.emplace_back(Host{ControlConnection(std::move(accepted.socket)), accepted.header.rank});
      for (const ControlMessage& message : said_) host.connection.send(message);
      called_ = true;
    }
    for (Host& host : hosts_) listen_to(host, waits);
    hosts_.remove_if([](const Host& host) { return !host.connection.ended().empty(); });
    // No rank leaves init before every host has heard of all ranks, since it may take this process with it.
    if (std::ranges::all_of(hosts_, &Host::heard_of_all)) {
      for (Host& host : hosts_) host.connection.send({ControlMessage::Type::all_arrived});
      if (called_ && !failed_at_) return false;
    }
    for (const Host& host : hosts_) host.connection.add_to(waits);
    return !failed_at_ || std::chrono::steady_clock::now() - *failed_at_ < kLinger;
  }

  // Out of descriptors, it gives up its spare one, so that callers can still be told why.
  std::vector<AcceptedConnection> let_in(Waits& waits) try {
    if (key_) key_->fd_server.step(key_->key, waits);
    return acceptor_.step(waits);
  } catch (const Error& error) {
    spare_ = Descriptor();
    give_up(error);
    waits.within(std::chrono::milliseconds(10));
    return {};
  }

  Error give_up(const std::exception& cause) {
    Error error(tuttiRemoteError,
                fmt::format("init: the process that made the id failed: {}", as_error(cause).what()));
    fail_all(error);
    return error;
  }

  void fail_all(const Error& error) { repeat(ControlMessage::of(error), nullptr); }

  // After a failure, hosts that are on their way are still told of it.
  static constexpr std::chrono::seconds kLinger{5};

  struct Host {
    ControlConnection connection;
    int rank;
    bool heard_of_all = false;
  };

  void listen_to(Host& host, const Waits& waits) {
    while (const std::optional<ControlMessage> message = host.connection.receive(waits)) {
      if (message->type == ControlMessage::Type::all_arrived) {
        host.heard_of_all = true;
      } else {
        repeat(*message, &host);
      }
    }
    if (!host.connection.ended().empty() && !host.heard_of_all) {
      fail_all(Error(tuttiRemoteError, fmt::format("init: rank {} died or was cut off: {}.", host.rank,
                                                   host.connection.ended())));
    }
  }

  void repeat(const ControlMessage& message, const Host* speaker) {
    if (failed_at_) return;
    if (message.type == ControlMessage::Type::failure) failed_at_ = std::chrono::steady_clock::now();
    said_.push_back(message);
    for (Host& host : hosts_) {
      if (&host != speaker) host.connection.send(message);
    }
  }

  Acceptor acceptor_;
  std::optional<KeyServer> key_;
  Descriptor spare_{checked(eventfd(0, EFD_CLOEXEC), "make an eventfd")};
  std::list<Host> hosts_;
  std::vector<ControlMessage> said_;
  bool called_ = false;
  std::optional<std::chrono::steady_clock::time_point> failed_at_;
};

}  // namespace

void start_root(ListeningSockets listeners, const Secret& secret, std::stop_source stop,
                std::optional<KeyServer> key) {
  listeners_shortage = 0;
  // The thread is up before this returns, so that a fork that follows does not catch it half started.
  std::promise<void> started;
  const std::future<void> up = started.get_future();
  start_thread([root = BootstrapRoot(std::move(listeners), secret, std::move(key)), stop = std::move(stop),
                started = std::move(started)]() mutable {
    started.set_value();
    root.run(stop.get_token());
    stop.request_stop();
  }).detach();
  up.wait();
}

}  // namespace tutti
