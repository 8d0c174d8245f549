#include "cuda/reclaim.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "tutti/background.hpp"

namespace tutti::cuda {
namespace {

using namespace std::chrono_literals;

// For a free that is held up by one of the user's kernels.
constexpr auto kPatience = 200ms;
constexpr auto kSweepPeriod = 20ms;

template <typename Condition>
void wait_briefly(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(100us);
}

class Reclaimer {
 public:
  // Never destroyed, as its thread may be inside CUDA when the program ends.
  static Reclaimer& instance() {
    static auto* const reclaimer = new Reclaimer;
    return *reclaimer;
  }

  void add(Holdings* holdings) {
    std::unique_lock lock(mutex_);
    if (!retired_.empty()) sweep_soon(lock, true);
    live_.push_back(holdings);
  }

  void retire(Holdings* holdings) {
    std::unique_lock lock(mutex_);
    std::erase(live_, holdings);
    retired_.push_back(holdings);
    sweep_soon(lock, false);
  }

  void tend() {
    std::unique_lock lock(mutex_);
    sweep_soon(lock, true);
  }

  std::shared_lock<std::shared_mutex> hold_off() {
    std::shared_lock lock(launches_, std::try_to_lock);
    if (!lock) wait_briefly([&] { return lock.try_lock(); });
    return lock;
  }

 private:
  // Runs before CUDA's own exit handlers, which were registered earlier.
  Reclaimer() {
    std::atexit([] {
      instance().exiting_ = true;
      wait_briefly([] { return !instance().sweeping_; });
    });
  }

  // A graph may be launched at any moment, so one that is alive normally stops all freeing. The program's
  // own calls overrule that, or one that keeps a graph could run out of memory.
  void sweep_soon(std::unique_lock<std::mutex>& lock, bool despite_graphs) {
    despite_graphs_ = despite_graphs_ || despite_graphs;
    const std::uint64_t ticket = ++asked_;
    if (!running_) in_background([this] { run(); }).detach();
    running_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, kPatience, [&] { return answered_ >= ticket; });
  }

  void run() {
    std::unique_lock lock(mutex_);
    const auto borrows = [](Holdings* holdings) { return holdings->ledger.borrows(); };
    const auto has_work = [&] { return !retired_.empty() || std::ranges::any_of(live_, needs_tending); };
    const auto is_needed = [&] { return has_work() || std::ranges::any_of(live_, borrows); };
    while (is_needed() && !exiting_) {
      const std::uint64_t ticket = asked_;
      const bool due = has_work();
      const bool despite_graphs = std::exchange(despite_graphs_, false);
      lock.unlock();
      sweeping_ = true;
      if (due && !exiting_) sweep(despite_graphs);
      sweeping_ = false;
      lock.lock();
      answered_ = ticket;
      changed_.notify_all();
      if (is_needed()) changed_.wait_for(lock, kSweepPeriod, [&] { return asked_ != ticket; });
    }
    answered_ = asked_;
    despite_graphs_ = false;
    running_ = false;
    changed_.notify_all();
  }

  // Only this thread deletes holdings, so it can use them outside the mutex.
  void sweep(bool despite_graphs) try {
    const std::unique_lock no_launches(launches_);
    std::unique_lock lock(mutex_);
    const std::vector<Holdings*> live = live_;
    const std::vector<Holdings*> retired = retired_;
    lock.unlock();

    if (!std::ranges::all_of(live, idle) || !std::ranges::all_of(retired, idle)) return;
    if (!despite_graphs &&
        std::ranges::any_of(live, [](Holdings* other) { return other->order.in_graphs(); }))
      return;
    for (Holdings* holdings : live) {
      const OnDevice scope(holdings->device);
      if (needs_tending(holdings) && holdings->order.idle()) holdings->ledger.tend();
    }
    for (Holdings* holdings : retired) {
      const OnDevice scope(holdings->device);
      if (holdings->order.in_graphs() || !holdings->order.idle()) continue;
      // Both come before either is waited for, as the peers wait for this rank in turn.
      const bool returned = holdings->ledger.release();
      if (!holdings->links.release() || !returned) continue;
      lock.lock();
      std::erase(retired_, holdings);
      lock.unlock();
      delete holdings;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next sweep tries again
  }

  static bool needs_tending(Holdings* holdings) { return holdings->ledger.has_work(); }

  static bool idle(Holdings* holdings) {
    const OnDevice scope(holdings->device);
    return holdings->order.idle();
  }

  std::shared_mutex launches_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Holdings*> live_;
  std::vector<Holdings*> retired_;
  std::uint64_t asked_ = 0;
  std::uint64_t answered_ = 0;
  bool despite_graphs_ = false;
  bool running_ = false;
  // Each side sets its own and then reads the other's, so no sweep starts once the exit has passed.
  std::atomic<bool> sweeping_{false};
  std::atomic<bool> exiting_{false};
};

}  // namespace

void Retire::operator()(Holdings* holdings) const try {
  Reclaimer::instance().retire(holdings);
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): with no thread now, they go later
}

Held make_holdings(int device) {
  Held holdings(new Holdings(device));
  Reclaimer::instance().add(holdings.get());
  return holdings;
}

void tend_ledgers() try {
  Reclaimer::instance().tend();
} catch (
    const std::system_error&) {  // NOLINT(bugprone-empty-catch): with no thread now, they are tended later
}

void tend_ledgers_until(const std::function<bool()>& done) {
  wait_briefly([&] {
    if (!done()) tend_ledgers();
    return done();
  });
}

std::shared_lock<std::shared_mutex> hold_off_frees() { return Reclaimer::instance().hold_off(); }

}  // namespace tutti::cuda
