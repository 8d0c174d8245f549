#include "src/network/switchboard.hpp"

#include <sys/eventfd.h>

#include "src/board/diagnosis.hpp"
#include "src/bootstrap/last_words.hpp"
#include "src/host/task.hpp"
#include "src/settings/patience.hpp"
#include "tutti/background.hpp"

namespace tutti {

class Switchboard::PeerWire final : public Wire {
 public:
  PeerWire(Switchboard& owner, const Key& key, std::stop_token stop)
      : owner_(owner), key_(key), stop_(std::move(stop)) {
    peer = key.peer;
    slot_bytes = owner.slot_bytes_;
    socket = owner.obtain(key, stop_);
  }

  Descriptor another() override {
    ++key_.strand;
    return owner_.obtain(key_, stop_);
  }

 private:
  void await(short event) override {
    if (stop_.stop_requested()) throw LinkLost{peer, "this rank is ending"};
    Waits waits;
    waits.add(socket, event);
    waits.add(owner_.alarm_, POLLIN);
    waits.sleep();
  }

  Switchboard& owner_;
  Key key_;
  std::stop_token stop_;
};

Switchboard::Switchboard(ListeningSockets listener, const Secret& secret, const Board& board, int rank,
                         const Settings& settings, std::size_t slot_bytes)
    : secret_(secret),
      board_(board),
      rank_(rank),
      slot_bytes_(slot_bytes),
      networks_(settings),
      alarm_(checked(eventfd(0, EFD_CLOEXEC), "make an eventfd")),
      door_(std::move(listener), listener_secret(secret, rank)),
      grapevine_(board, secret, rank),
      thread_(in_background([this](const std::stop_token& stop) { serve(stop); })) {}

Switchboard::~Switchboard() { leave(Seconds(0.3)); }

void Switchboard::join_grapevine(const Settings& settings) {
  Patience patience;
  std::unique_lock lock(mutex_);
  // After a failure it stays a moment, or a neighbour that finds it gone would blame it.
  Grace failure;
  for (std::optional<int> peer;
       (peer = grapevine_.stranger()) && !failure.outlasted(board_.failed(), Seconds(0.25));) {
    patience.check(settings, [&] {
      return fmt::format("init: rank {} is waiting for {} to answer", rank_, board_.who(*peer));
    });
    changed_.wait_for(lock, std::chrono::milliseconds(100));
  }
  // With nobody to answer at its open port, a neighbour's init would wait for ever.
  if (broken_) throw board_.failure().value_or(out_of_memory);
}

std::vector<std::pair<int, Link*>> Switchboard::host_links() {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<int, Link*>> links;
  for (auto& [key, line] : lines_) {
    if (line.link && key.channel < host::kHostChannels) links.emplace_back(key.peer, line.link.get());
  }
  return links;
}

void Switchboard::recall_buffers() {
  const std::lock_guard lock(mutex_);
  for (auto& [key, line] : lines_) {
    if (line.link && key.channel < host::kHostChannels) line.link->recall_buffers();
  }
}

void Switchboard::exchange_news() {
  const std::lock_guard lock(mutex_);
  if (!left_) grapevine_.exchange_news({});
}

void Switchboard::say_goodbye(Seconds limit) try {
  const std::lock_guard lock(mutex_);
  if (std::exchange(left_, true)) return;
  grapevine_.say_goodbye();
  const Patience patience;
  for (Waits waits; !grapevine_.goodbye_has_arrived(waits) && patience.waited() < limit; waits.sleep())
    waits.within(std::chrono::milliseconds(2));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): with no goodbye, it counts as a death
}

void Switchboard::leave(Seconds limit) {
  std::call_once(stopped_, [&] {
    say_goodbye(limit);
    // From now on no connector starts, and none adds a line.
    for (auto& [key, line] : lines_) line.connector.request_stop();
    thread_.request_stop();
    eventfd_write(alarm_.get(), 1);
    thread_.join();
    for (auto& [key, line] : lines_) line.connector = {};
  });
}

void Switchboard::serve(const std::stop_token& stop) {
  try {
    for (Waits waits; !stop.stop_requested(); waits.sleep()) {
      const std::lock_guard lock(mutex_);
      if (left_) return;
      for (Visitor& visitor : door_.step(waits)) receive(visitor);
      grapevine_.step(waits);
      changed_.notify_all();
      waits.add(alarm_, POLLIN);
    }
  } catch (const std::exception& error) {
    std::unique_lock lock(mutex_);
    board_.post(own_trouble(board_, rank_, error));
    broken_ = true;
    lock.unlock();
    say_goodbye(Seconds(0));
  }
}

void Switchboard::receive(Visitor& visitor) {
  const auto [peer, channel, strand] = visitor.greeting;
  if (peer < 0 || peer >= board_.ranks()) return;
  if (channel == kNewsChannel) {
    if (visitor.answer(true)) grapevine_.add(peer, std::move(visitor.socket));
    return;
  }
  if (channel < 0 || channel > host::kHostChannels || strand < 0 || strand >= NetworkOptions::kMostSockets)
    return;
  const Key key{peer, channel, strand};
  Line& line = lines_[key];
  const bool welcome = !line.settled && !(line.dialling && rank_ < peer);
  if (!visitor.answer(welcome) || !welcome) return;
  line.settled = true;
  line.answered = std::move(visitor.socket);
  if (strand == 0) start_connector(key);
}

Link* Switchboard::link(int peer, int channel) {
  const std::lock_guard lock(mutex_);
  if (left_) throw LinkLost{peer, "this rank is ending"};
  const Key key{peer, channel};
  const Line& line = lines_[key];
  if (line.loss) throw LinkLost(*line.loss);
  start_connector(key);
  return line.link.get();
}

std::vector<int> Switchboard::peers_on(int channel) {
  const std::lock_guard lock(mutex_);
  std::vector<int> peers;
  for (const auto& [key, line] : lines_) {
    if (key.channel == channel && key.strand == 0) peers.push_back(key.peer);
  }
  return peers;
}

void Switchboard::start_connector(const Key& key) {
  Line& line = lines_[key];
  if (line.connector.joinable()) return;
  line.connector = in_background([this, &line, key](const std::stop_token& stop) {
    std::unique_ptr<Link> link;
    std::optional<LinkLost> loss;
    try {
      PeerWire wire(*this, key, stop);
      link = networks_.connect(wire);
    } catch (LinkLost& lost) {
      loss = std::move(lost);
    } catch (const std::exception& error) {
      // The trouble is this rank's, so the peer must not be blamed, nor left waiting.
      board_.post(last_words([&] {
        return Error(tuttiSystemError, fmt::format("{} cannot make a link to rank {}: {}", board_.who(rank_),
                                                   key.peer, as_error(error).what()));
      }));
    }
    const std::lock_guard lock(mutex_);
    line.link = std::move(link);
    line.loss = std::move(loss);
  });
}

Descriptor Switchboard::obtain(const Key& key, const std::stop_token& stop) {
  const auto [peer, channel, strand] = key;
  std::string trouble = "it did not call back";
  std::unique_lock lock(mutex_);
  if (left_) throw LinkLost{peer, "this rank is ending"};
  Line& line = lines_[key];
  std::chrono::seconds callback_time{30};
  if (!line.settled) {
    line.dialling = true;
    lock.unlock();
    std::optional<Answer> answer;
    try {
      Dial call = dial_rank(board_, secret_, peer, {rank_, channel, strand});
      for (Waits waits; !(answer = call.step(waits)) && !stop.stop_requested(); waits.sleep())
        waits.add(alarm_, POLLIN);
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
