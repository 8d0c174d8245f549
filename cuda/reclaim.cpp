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

bool is_idle(const Holdings& holdings) {
  const OnDevice scope(holdings.device);
  return holdings.order.idle();
}

bool has_work(const Holdings* holdings) { return holdings->retired || holdings->ledger.has_work(); }
bool needs_watching(const Holdings* holdings) { return has_work(holdings) || holdings->ledger.borrows(); }

// With their GPU current. Returns whether the holdings can be deleted.
bool do_work(Holdings& holdings) {
  if (!holdings.retired) {
    if (holdings.ledger.has_work() && holdings.order.idle()) holdings.ledger.tend();
    return false;
  }
  if (holdings.order.in_graphs() || !holdings.order.idle()) return false;
  // Both come before either is waited for, as the peers wait for this rank in turn. The links go last, as
  // they tell the peers that nothing of theirs is open.
  const bool returned = holdings.ledger.release();
  return holdings.links.release() && returned;
}

class Reclaimer {
 public:
  // Never destroyed, as its thread may be inside CUDA when the program ends.
  static Reclaimer& instance() {
    static auto* const reclaimer = new Reclaimer;
    return *reclaimer;
  }

  // What has ended makes room first.
  Held add(std::unique_ptr<Holdings> holdings) {
    std::unique_lock lock(mutex_);
    const bool any_ended = std::ranges::any_of(all_, [](Holdings* other) { return other->retired.load(); });
    all_.push_back(holdings.get());
    lock.unlock();
    if (any_ended) sweep_soon(true);
    return Held(holdings.release());
  }

  // A graph may be launched at any moment, so one that is alive normally stops all freeing. The program's
  // own calls overrule that, or one that keeps a graph could run out of memory.
  void sweep_soon(bool despite_graphs) try {
    std::unique_lock lock(mutex_);
    despite_graphs_ = despite_graphs_ || despite_graphs;
    const std::uint64_t ticket = ++asked_;
    if (!running_) in_background([this] { run(); }).detach();
    running_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, kPatience, [&] { return answered_ >= ticket; });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later call starts the thread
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

  void run() {
    std::unique_lock lock(mutex_);
    const auto is_needed = [&] { return std::ranges::any_of(all_, needs_watching); };
    while (is_needed() && !exiting_) {
      const std::uint64_t ticket = asked_;
      const bool due = std::ranges::any_of(all_, has_work);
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
    const std::vector<Holdings*> all = all_;
    lock.unlock();

    for (const Holdings* holdings : all) {
      if (!is_idle(*holdings) || (!despite_graphs && !holdings->retired && holdings->order.in_graphs()))
        return;
    }
    for (Holdings* holdings : all) {
      const OnDevice scope(holdings->device);
      if (!do_work(*holdings)) continue;
      lock.lock();
      std::erase(all_, holdings);
      lock.unlock();
      delete holdings;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next sweep tries again
  }

  std::shared_mutex launches_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Holdings*> all_;
  std::uint64_t asked_ = 0;
  std::uint64_t answered_ = 0;
  bool despite_graphs_ = false;
  bool running_ = false;
  // Each side sets its own and then reads the other's, so no sweep starts once the exit has passed.
  std::atomic<bool> sweeping_{false};
  std::atomic<bool> exiting_{false};
};

}  // namespace

void Retire::operator()(Holdings* holdings) const {
  holdings->retired = true;
  Reclaimer::instance().sweep_soon(false);
}

Held make_holdings(int device) {
  auto holdings = std::make_unique<Holdings>(device);  // starts CUDA, whose exit handlers must come first
  return Reclaimer::instance().add(std::move(holdings));
}

void tend_ledgers() { Reclaimer::instance().sweep_soon(true); }

// A run of waits for a peer that is stuck shares one patience, since PyTorch deregisters every buffer before
// it aborts.
void tend_ledgers_until(const std::function<bool()>& done) {
  using Clock = std::chrono::steady_clock;
  static std::atomic<Clock::time_point> gave_up;  // orders nothing
  const bool impatient = Clock::now() - gave_up.load() < kPatience;
  wait_briefly([&] {
    if (!done()) tend_ledgers();
    return impatient || done();
  });
  if (!done()) gave_up = Clock::now();
}

std::shared_lock<std::shared_mutex> hold_off_frees() { return Reclaimer::instance().hold_off(); }

}  // namespace tutti::cuda
