#include "src/bootstrap/root.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <deque>

#include "transport/socket/control_connection.hpp"
#include "transport/socket/process.hpp"
#include "tutti/detail/os/out_of_memory.hpp"

namespace tutti {
namespace {

class BootstrapRoot;

struct OwnRoot {
  std::weak_ptr<BootstrapRoot> root;
  std::weak_ptr<const std::optional<Error>> failure;
};
using OwnRoots = PerProcess<std::map<Secret, OwnRoot>>;

class BootstrapRoot {
 public:
  BootstrapRoot(const std::shared_ptr<SharedPort>& port, const Secret& secret, std::optional<KeyServer> key)
      : loop(port->loop()),
        key_(std::move(key)),
        server_(port, root_secret(secret), std::bind_front(&BootstrapRoot::accept, this),
                std::bind_front(&BootstrapRoot::give_up, this)) {}

  void step(Waits& waits, Time now) {
    if (*failure && !failed_at_) failed_at_ = now;
    if (failed_at_ && now - *failed_at_ > timeouts::kRootLinger) return end();
    for (std::size_t index = 0; index < leaders_.size(); ++index) receive(index, waits);
    // No rank leaves init before every host knows all ranks, since it may take this process with it.
    if (!*failure && !leaders_.empty() && std::ranges::all_of(leaders_, &Leader::done)) {
      for (Leader& leader : leaders_) leader.send({ControlMessage::Type::done});
      return end();
    }
    for (const Leader& leader : leaders_) {
      if (leader.connection) leader.connection->add_to(waits);
    }
    if (key_) key_->server.step(key_->key, waits);
  }

  void fail(const Error& error) {
    if (*failure) return;
    {
      const OwnRoots locked;
      *failure = error;
    }
    for (Leader& leader : leaders_) leader.send(ControlMessage::of(error));
  }

  // If descriptors have run out, the spare one lets the next leader in, to be told why.
  void give_up(const Error& cause) {
    spare_ = Descriptor();
    fail(error_or_oom([&] {
      return Error(tuttiRemoteError,
                   fmt::format("init: the process that made the id failed: {}", cause.what()));
    }));
  }

  void end() {
    if (task) task->end();
  }

  EventLoop& loop;
  // The failure is written under the locks of both the loop and OwnRoots, so either is enough to read it.
  const std::shared_ptr<std::optional<Error>> failure = std::make_shared<std::optional<Error>>();
  std::optional<EventLoop::Task> task;

 private:
  struct Leader {
    void send(const ControlMessage& message) {
      if (connection) connection->send(message);
    }
    RootHeader header;
    std::optional<ControlConnection> connection{};
    std::optional<ControlMessage> introduction{};
    bool done = false;
  };

  void accept(AcceptedConnection& accepted, Time /*now*/) {
    const auto header = accepted.header.as<RootHeader>();
    auto leader =
        std::ranges::find(leaders_, header.nonce, [](const Leader& each) { return each.header.nonce; });
    if (leader == leaders_.end()) leader = leaders_.insert(leader, {header});
    if (!accepted.answer(true)) return;
    leader->connection.emplace(std::move(accepted.socket));
    if (*failure) leader->send(ControlMessage::of(**failure));
  }

  void receive(std::size_t index, const Waits& waits) {
    Leader& leader = leaders_[index];
    if (!leader.connection) return;
    ControlConnection& connection = *leader.connection;
    while (std::optional<ControlMessage> message = connection.receive(waits)) {
      if (message->type == ControlMessage::Type::failure) fail(message->as_error());
      if (message->type == ControlMessage::Type::done) leader.done = true;
      if (message->type != ControlMessage::Type::join) continue;
      leader.introduction = {ControlMessage::Type::introduction, std::move(message->body)};
      if (index > 0) introduce(leader, leaders_[(index - 1) / 2]);
      for (std::size_t child = 2 * index + 1; child < std::min(2 * index + 3, leaders_.size()); ++child)
        introduce(leader, leaders_[child]);
    }
    if (connection.ended().empty()) return;
    // After a reset the leader connects again. If it has died, its neighbours in the tree find out.
    if (connection.closed_by_peer() && !leader.done) {
      fail(Error(tuttiRemoteError,
                 fmt::format("init: rank {} died or gave up. Look for the cause in its output.",
                             leader.header.rank)));
    }
    leader.connection.reset();
  }

  // Both are told, since either may be unable to accept a connection.
  static void introduce(Leader& one, Leader& other) {
    if (!one.introduction || !other.introduction) return;
    one.send(*other.introduction);
    other.send(*one.introduction);
  }

  std::optional<KeyServer> key_;
  Descriptor spare_{checked(eventfd(0, EFD_CLOEXEC), "make an eventfd")};
  std::deque<Leader> leaders_;  // in the order of their arrival, which is their place in the tree
  std::optional<Time> failed_at_;
  const SharedPort::Server server_;
};

// Runs the function under the lock of the root's loop. Returns false if there is no such root.
template <typename Function>
bool with_root(const Secret& secret, const Function& function) {
  std::shared_ptr<BootstrapRoot> root;
  if (const OwnRoots roots; roots->contains(secret)) root = roots->at(secret).root.lock();
  if (!root) return false;
  const EventLoop::Lock held = root->loop.lock();
  function(*std::exchange(root, nullptr));
  return true;
}

}  // namespace

void start_root(const std::shared_ptr<SharedPort>& port, const Secret& secret, std::optional<KeyServer> key) {
  EventLoop& loop = port->loop();
  {
    const EventLoop::Lock held = loop.lock();
    const Secret alias = key ? key->secret : secret;
    const auto root = std::make_shared<BootstrapRoot>(port, secret, std::move(key));
    {
      const OwnRoots roots;
      std::erase_if(*roots, [](const auto& entry) { return entry.second.root.expired(); });
      for (const Secret& name : {secret, alias}) (*roots)[name] = {root, root->failure};
    }
    // The task owns the root, which therefore lasts until it ends the task.
    root->task.emplace(loop, std::bind_front(&BootstrapRoot::step, root),
                       std::bind_front(&BootstrapRoot::give_up, root));
  }
  // A fork that follows must not catch the thread half started.
  loop.sync();
}

void stop_root(const Secret& secret) noexcept {
  best_effort([&] { with_root(secret, [](BootstrapRoot& root) { root.end(); }); });
}

bool fail_root(const Secret& secret, const Error& error) {
  return with_root(secret, [&](BootstrapRoot& root) { root.fail(error); });
}

std::optional<Error> root_failure(const Secret& secret) {
  const OwnRoots roots;
  const auto failure = roots->contains(secret) ? roots->at(secret).failure.lock() : nullptr;
  return failure ? *failure : std::nullopt;
}

}  // namespace tutti
