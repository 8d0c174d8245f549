// The control thread. It runs every protocol that must go on whatever the program's threads are doing:
// accepting connections, gossip, and the watchdog of each communicator.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "transport/waits.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

class EventLoop {
  struct Entry;

 public:
  using Lock = std::unique_lock<std::recursive_mutex>;
  // A step never waits. It adds what it needs to the thread's next sleep.
  using Step = std::function<void(Waits&, Time now)>;
  using OnError = std::function<void(const Error&)>;

  // Runs its step in each round, from its construction until it ends. The thread lasts while there are tasks.
  class Task {
   public:
    // `on_error` gets what the step throws. The task stays.
    Task(EventLoop& loop, Step step, OnError on_error);
    Task(const Task&) = delete;
    ~Task() { end(); }
    // A step may end its own task. The loop destroys the step, and what it owns, after the round.
    void end() noexcept;

   private:
    EventLoop& loop_;
    Entry* entry_;
  };

  // The process's loop. Sockets belong to a network namespace, so threads in different ones get a loop each.
  static EventLoop& get();

  // The lock guards all that tasks touch. The thread holds it except while it sleeps.
  Lock lock() { return Lock(mutex_); }
  // Starts a round soon. It needs no lock.
  void wake() noexcept;
  // Returns after a whole round that began after this call. The caller must not hold the lock.
  void sync() noexcept;

  // The time of the latest round. It leaves out the time for which the process was stopped. Needs the lock.
  [[nodiscard]] Time now() const { return now_; }
  static std::int64_t tick_of(Time time) {
    return static_cast<std::int64_t>(time.time_since_epoch() / timeouts::kTick);
  }
  // A random number that tells this loop from those of other processes.
  [[nodiscard]] std::uint64_t id() const { return id_; }

  // The loop's one object of that name. It is made at first use, and lasts while anybody holds it.
  template <typename Object, typename... Arguments>
  std::shared_ptr<Object> shared(const std::string& name, const Arguments&... arguments) {
    const Lock held = lock();
    std::weak_ptr<void>& known = objects_[name];
    auto object = std::static_pointer_cast<Object>(known.lock());
    if (!object) known = object = std::make_shared<Object>(*this, arguments...);
    return object;
  }

 private:
  struct Entry {
    Step step;
    OnError on_error;
    bool ended = false;
  };

  EventLoop();
  void start();
  void run();
  void run_round(Waits& waits);

  const std::uint64_t id_;
  std::recursive_mutex mutex_;
  std::condition_variable_any round_ended_;
  std::list<Entry> entries_;
  std::map<std::string, std::weak_ptr<void>> objects_;
  std::uint64_t rounds_ = 0;
  bool running_ = false;
  bool syncing_ = false;
  Time now_;

  std::mutex wakeup_mutex_;
  Descriptor wakeup_;  // open while the thread runs
};

}  // namespace tutti
