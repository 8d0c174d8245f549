#include "src/bootstrap/hub.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <future>
#include <list>

#include "src/bootstrap/conversation.hpp"
#include "src/bootstrap/handshake.hpp"
#include "src/bootstrap/last_words.hpp"
#include "tutti/background.hpp"

namespace tutti {
namespace {

class Hub {
 public:
  Hub(ListeningSockets listeners, const Secret& secret, std::optional<KeyHandout> key)
      : door_(std::move(listeners), hub_secret(secret)), key_(std::move(key)) {}

  void run(const std::stop_token& stop) try {
    for (Waits waits; !stop.stop_requested() && step(waits);) waits.sleep();
  } catch (const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error)) listeners_shortage = ENOMEM;
    last_words([&] { return give_up(error); });
  }

 private:
  // False when there is no more to do.
  bool step(Waits& waits) {
    for (Visitor& visitor : let_in(waits)) {
      if (!visitor.answer(true)) continue;
      Host& host = hosts_.emplace_back(Host{Conversation(std::move(visitor.socket)), visitor.greeting.rank});
      for (const Remark& remark : said_) host.conversation.say(remark);
      called_ = true;
    }
    for (Host& host : hosts_) listen_to(host, waits);
    hosts_.remove_if([](const Host& host) { return !host.conversation.ended().empty(); });
    // No rank leaves init before every host has heard of all ranks, since it may take this process with it.
    if (std::ranges::all_of(hosts_, &Host::heard_of_all)) {
      for (Host& host : hosts_) host.conversation.say({Remark::Topic::all_arrived});
      if (called_ && !failed_at_) return false;
    }
    for (const Host& host : hosts_) host.conversation.add_to(waits);
    return !failed_at_ || std::chrono::steady_clock::now() - *failed_at_ < kLinger;
  }

  // Out of descriptors, it gives up its spare one, so that callers can still be told why.
  std::vector<Visitor> let_in(Waits& waits) try {
    if (key_) key_->handout.step(key_->key, waits);
    return door_.step(waits);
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

  void fail_all(const Error& error) { repeat(Remark::of(error), nullptr); }

  // After a failure, hosts that are on their way are still told of it.
  static constexpr std::chrono::seconds kLinger{5};

  struct Host {
    Conversation conversation;
    int rank;
    bool heard_of_all = false;
  };

  void listen_to(Host& host, const Waits& waits) {
    while (const std::optional<Remark> remark = host.conversation.hear(waits)) {
      if (remark->topic == Remark::Topic::all_arrived) {
        host.heard_of_all = true;
      } else {
        repeat(*remark, &host);
      }
    }
    if (!host.conversation.ended().empty() && !host.heard_of_all) {
      fail_all(Error(tuttiRemoteError, fmt::format("init: rank {} died or was cut off: {}.", host.rank,
                                                   host.conversation.ended())));
    }
  }

  void repeat(const Remark& remark, const Host* speaker) {
    if (failed_at_) return;
    if (remark.topic == Remark::Topic::failure) failed_at_ = std::chrono::steady_clock::now();
    said_.push_back(remark);
    for (Host& host : hosts_) {
      if (&host != speaker) host.conversation.say(remark);
    }
  }

  Door door_;
  std::optional<KeyHandout> key_;
  Descriptor spare_{checked(eventfd(0, EFD_CLOEXEC), "make an eventfd")};
  std::list<Host> hosts_;
  std::vector<Remark> said_;
  bool called_ = false;
  std::optional<std::chrono::steady_clock::time_point> failed_at_;
};

}  // namespace

void open_hub(ListeningSockets listeners, const Secret& secret, std::stop_source stop,
              std::optional<KeyHandout> key) {
  listeners_shortage = 0;
  // The thread is up before this returns, so that a fork that follows does not catch it half started.
  std::promise<void> started;
  const std::future<void> up = started.get_future();
  in_background([hub = Hub(std::move(listeners), secret, std::move(key)), stop = std::move(stop),
                 started = std::move(started)]() mutable {
    started.set_value();
    hub.run(stop.get_token());
    stop.request_stop();
  }).detach();
  up.wait();
}

}  // namespace tutti
