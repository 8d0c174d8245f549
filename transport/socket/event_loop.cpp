#include "transport/socket/event_loop.hpp"

#include <sys/eventfd.h>

#include "transport/socket/endpoint.hpp"
#include "transport/socket/process.hpp"
#include "tutti/detail/os/out_of_memory.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti {
namespace {

thread_local constinit bool on_control_thread = false;

}  // namespace

EventLoop::Task::Task(EventLoop& loop, Step step, OnError on_error) : loop_(loop) {
  const Lock held = loop.lock();
  if (!loop.running_) loop.start();
  entry_ = &loop.entries_.emplace_back(Entry{std::move(step), std::move(on_error)});
  loop.wake();
}

void EventLoop::Task::end() noexcept {
  const Lock held = loop_.lock();
  if (entry_) std::exchange(entry_, nullptr)->ended = true;
  loop_.wake();
}

EventLoop::EventLoop() : id_(random_word()) {}

// A loop is never freed. A forked child has none of its parent's threads, so it starts with no loop.
EventLoop& EventLoop::get() {
  const std::uint64_t netns = own_netns_id();
  const PerProcess<std::map<std::uint64_t, EventLoop*>> loops;
  EventLoop*& loop = (*loops)[netns];
  if (!loop) loop = new EventLoop;
  return *loop;
}

void EventLoop::start() {
  Descriptor wakeup(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"));
  start_thread([this] { run(); }).detach();
  running_ = true;
  const std::lock_guard held(wakeup_mutex_);
  wakeup_ = std::move(wakeup);
}

void EventLoop::wake() noexcept {
  const std::lock_guard held(wakeup_mutex_);
  if (wakeup_) eventfd_write(wakeup_.get(), 1);
}

void EventLoop::sync() noexcept {
  if (on_control_thread) return;
  Lock held = lock();
  syncing_ = true;
  wake();
  round_ended_.wait(held, [this, before = rounds_] { return rounds_ != before || !running_; });
}

void EventLoop::run() {
  on_control_thread = true;
  Lock held = lock();
  Waits waits;
  for (Time last = steady_now(); !entries_.empty();) {
    const Time before = std::exchange(last, steady_now());
    now_ += std::min(last - before, timeouts::kLongestRound);
    // The last sleep may have ended before the call to sync, so its findings are out of date.
    if (std::exchange(syncing_, false)) waits = {};
    run_round(waits);
    ++rounds_;
    round_ended_.notify_all();
    if (entries_.empty()) break;
    // Rounds fall on whole ticks, so that all tasks do their periodic work in the same one.
    waits.within(timeouts::kTick * static_cast<double>(tick_of(now_) + 1) - now_.time_since_epoch());
    held.unlock();
    waits.sleep();
    held.lock();
  }
  running_ = false;
  round_ended_.notify_all();
  const std::lock_guard wakeup_held(wakeup_mutex_);
  wakeup_ = Descriptor();
}

void EventLoop::run_round(Waits& waits) {
  eventfd_t count = 0;
  if (!waits.quiet(wakeup_)) eventfd_read(wakeup_.get(), &count);
  // Without the descriptor, the sleep still ends at the next tick.
  best_effort([&] { waits.add(wakeup_, POLLIN); });
  for (const Entry& entry : entries_) {
    try {
      if (!entry.ended) entry.step(waits, now_);
    } catch (const std::exception& error) {
      best_effort([&] { entry.on_error(error_of(error)); });
    }
  }
  // Destroying a step may end other tasks, which wakes the loop again.
  entries_.remove_if([](const Entry& entry) { return entry.ended; });
}

}  // namespace tutti
