#include "src/communicator/connection_manager.hpp"

#include <sys/eventfd.h>

#include "include/tutti/detail/os/out_of_memory.hpp"
#include "src/health/diagnosis.hpp"
#include "src/host/task.hpp"
#include "src/settings/wait_timer.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti {

class ConnectionManager::PeerSetupSocket final : public SetupSocket {
 public:
  PeerSetupSocket(ConnectionManager& owner, const Key& key, std::stop_token stop)
      : owner_(owner), key_(key), stop_(std::move(stop)) {
    peer = key.peer;
    slot_bytes = owner.slot_bytes_;
    socket = owner.obtain(key, stop_);
  }

  Descriptor another() override {
    ++key_.socket_index;
    return owner_.obtain(key_, stop_);
  }

 private:
  void await(short event) override {
    if (stop_.stop_requested()) throw LinkLost{peer, "this rank is ending"};
    Waits waits;
    waits.add(socket, event);
    waits.add(owner_.wakeup_, POLLIN);
    waits.sleep();
  }

  ConnectionManager& owner_;
  Key key_;
  std::stop_token stop_;
};

ConnectionManager::ConnectionManager(ListeningSockets listener, const Secret& secret,
                                     const StatusTable& table, int rank, const Settings& settings,
                                     std::size_t slot_bytes)
    : secret_(secret),
      table_(table),
      rank_(rank),
      slot_bytes_(slot_bytes),
      networks_(settings),
      wakeup_(checked(eventfd(0, EFD_CLOEXEC), "make an eventfd")),
      acceptor_(std::move(listener), listener_secret(secret, rank)),
      overlay_(table, secret, rank),
      thread_(start_thread([this](const std::stop_token& stop) { serve(stop); })) {}

ConnectionManager::~ConnectionManager() { leave(Seconds(0.3)); }

void ConnectionManager::join_grapevine(const Settings& settings) {
  WaitTimer timer;
  std::unique_lock lock(mutex_);
  // After a failure it stays a moment, or a neighbour that finds it gone would blame it.
  Debounce failure;
  for (std::optional<int> peer;
       (peer = overlay_.stranger()) && !failure.outlasted(table_.failed(), Seconds(0.25));) {
    timer.check(settings, [&] {
      return fmt::format("init: rank {} is waiting for {} to answer", rank_, table_.who(*peer));
    });
    changed_.wait_for(lock, std::chrono::milliseconds(100));
  }
  // With nobody to answer at its open port, a neighbour's init would wait for ever.
  if (broken_) throw table_.failure().value_or(out_of_memory);
}

std::vector<std::pair<int, Link*>> ConnectionManager::host_links() {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<int, Link*>> links;
  for (auto& [key, line] : lines_) {
    if (line.link && key.channel < host::kHostChannels) links.emplace_back(key.peer, line.link.get());
  }
  return links;
}

void ConnectionManager::revoke_user_buffers() {
  const std::lock_guard lock(mutex_);
  for (auto& [key, line] : lines_) {
    if (line.link && key.channel < host::kHostChannels) line.link->revoke_user_buffers();
  }
}

void ConnectionManager::exchange_news() {
  const std::lock_guard lock(mutex_);
  if (!left_) overlay_.exchange_news({});
}

void ConnectionManager::say_goodbye(Seconds limit) try {
  const std::lock_guard lock(mutex_);
  if (std::exchange(left_, true)) return;
  overlay_.say_goodbye();
  const WaitTimer timer;
  for (Waits waits; !overlay_.goodbye_has_arrived(waits) && timer.waited() < limit; waits.sleep())
    waits.within(std::chrono::milliseconds(2));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): with no goodbye, it counts as a death
}

void ConnectionManager::leave(Seconds limit) {
  std::call_once(stopped_, [&] {
    say_goodbye(limit);
    // From now on no connector starts, and none adds a line.
    for (auto& [key, line] : lines_) line.connector.request_stop();
    thread_.request_stop();
    eventfd_write(wakeup_.get(), 1);
    thread_.join();
    for (auto& [key, line] : lines_) line.connector = {};
  });
}

void ConnectionManager::serve(const std::stop_token& stop) {
  try {
    for (Waits waits; !stop.stop_requested(); waits.sleep()) {
      const std::lock_guard lock(mutex_);
      if (left_) return;
      for (AcceptedConnection& accepted : acceptor_.step(waits)) receive(accepted);
      overlay_.step(waits);
      changed_.notify_all();
      waits.add(wakeup_, POLLIN);
    }
  } catch (const std::exception& error) {
    std::unique_lock lock(mutex_);
    table_.post(local_failure_error(table_, rank_, error));
    broken_ = true;
    lock.unlock();
    say_goodbye(Seconds(0));
  }
}

void ConnectionManager::receive(AcceptedConnection& accepted) {
  const auto [peer, channel, socket_index] = accepted.header;
  if (peer < 0 || peer >= table_.ranks()) return;
  if (channel == kNewsChannel) {
    if (accepted.answer(true)) overlay_.add(peer, std::move(accepted.socket));
    return;
  }
  if (channel < 0 || channel > host::kHostChannels || socket_index < 0 ||
      socket_index >= NetworkOptions::kMostSockets)
    return;
  const Key key{peer, channel, socket_index};
  Line& line = lines_[key];
  const bool welcome = !line.settled && !(line.dialling && rank_ < peer);
  if (!accepted.answer(welcome) || !welcome) return;
  line.settled = true;
  line.answered = std::move(accepted.socket);
  if (socket_index == 0) start_connector(key);
}

Link* ConnectionManager::link(int peer, int channel) {
  const std::lock_guard lock(mutex_);
  if (left_) throw LinkLost{peer, "this rank is ending"};
  const Key key{peer, channel};
  const Line& line = lines_[key];
  if (line.loss) throw LinkLost(*line.loss);
  start_connector(key);
  return line.link.get();
}

std::vector<int> ConnectionManager::peers_on(int channel) {
  const std::lock_guard lock(mutex_);
  std::vector<int> peers;
  for (const auto& [key, line] : lines_) {
    if (key.channel == channel && key.socket_index == 0) peers.push_back(key.peer);
  }
  return peers;
}

void ConnectionManager::start_connector(const Key& key) {
  Line& line = lines_[key];
  if (line.connector.joinable()) return;
  line.connector = start_thread([this, &line, key](const std::stop_token& stop) {
    std::unique_ptr<Link> link;
    std::optional<LinkLost> loss;
    try {
      PeerSetupSocket wire(*this, key, stop);
      link = networks_.connect(wire);
    } catch (LinkLost& lost) {
      loss = std::move(lost);
    } catch (const std::exception& error) {
      // The trouble is this rank's, so the peer must not be blamed, nor left waiting.
      table_.post(error_or_oom([&] {
        return Error(tuttiSystemError, fmt::format("{} cannot make a link to rank {}: {}", table_.who(rank_),
                                                   key.peer, as_error(error).what()));
      }));
    }
    const std::lock_guard lock(mutex_);
    line.link = std::move(link);
    line.loss = std::move(loss);
  });
}

Descriptor ConnectionManager::obtain(const Key& key, const std::stop_token& stop) {
  const auto [peer, channel, socket_index] = key;
  std::string trouble = "it did not call back";
  std::unique_lock lock(mutex_);
  if (left_) throw LinkLost{peer, "this rank is ending"};
  Line& line = lines_[key];
  std::chrono::seconds callback_time{30};
  if (!line.settled) {
    line.dialling = true;
    lock.unlock();
    std::optional<ConnectResult> answer;
    try {
      Connector call = dial_rank(table_, secret_, peer, {rank_, channel, socket_index});
      for (Waits waits; !(answer = call.step(waits)) && !stop.stop_requested(); waits.sleep())
        waits.add(wakeup_, POLLIN);
    } catch (const Unreachable& unreachable) {
      trouble = fmt::format("it does not answer at {}", unreachable.tried);
      callback_time = {};
    }
    lock.lock();
    if (answer && answer->welcome) {
      line.settled = true;
      return std::move(answer->socket);
    }
  }
  if (!changed_.wait_for(lock, stop, callback_time, [&] { return static_cast<bool>(line.answered); }))
    throw LinkLost{peer, trouble};
  return std::move(line.answered);
}

}  // namespace tutti
