#include "tests/standin/work.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <numeric>
#include <set>
#include <thread>

#include "tests/standin/block.hpp"
#include "tests/standin/sanitizers.hpp"

namespace tutti::standin {
namespace {

using namespace std::chrono_literals;
using Lock = std::unique_lock<std::mutex>;

// A copy that nothing waits for lands this late, which exposes a missing synchronisation.
constexpr auto copy_delay = 2ms;

void (*launch_runner)(const Launch&) = nullptr;

class Executor {
 public:
  OperationPtr submit(Work work, std::uintptr_t stream, const std::vector<OperationPtr>& after) {
    std::call_once(threads_started_, [this] {
      std::thread([this] { run(); }).detach();
      std::thread([this] { run_callbacks(); }).detach();
    });
    auto operation = std::make_shared<Operation>();
    operation->work = std::move(work);
    operation->id = ++last_id_;
    operation->stream = stream;
    operation->time = Clock::now();
    for (const OperationPtr& earlier : after) {
      if (!earlier || earlier->done) continue;
      earlier->after_end.push_back(operation);
      ++operation->obstacles;
    }
    if (runtime().machine.one_queue && stream != 0) {
      const OperationPtr ahead = std::exchange(queue_tails_[operation->work.device], operation);
      if (ahead && !ahead->started) {
        ahead->after_start.push_back(operation);
        ++operation->obstacles;
      }
    }
    if (pending_.empty()) last_progress_ = operation->time;
    pending_.emplace(operation->id, operation);
    if (operation->obstacles == 0) ready_.push_back(operation);
    news_.notify_one();
    return operation;
  }

  void hurry(Operation& operation) {
    if (!std::exchange(operation.awaited, true)) news_.notify_one();
  }

  void await(const OperationPtr& operation) {
    hurry(*operation);
    Lock lock(runtime().mutex, std::adopt_lock);
    const auto call = blocked_calls_.insert(this_thread().function);
    ended_.wait(lock, [&] { return operation->done; });
    blocked_calls_.erase(call);
    lock.release();
  }

  [[nodiscard]] std::vector<OperationPtr> pending_on(int device) const {
    std::vector<OperationPtr> found;
    for (const auto& [id, operation] : pending_)
      if (operation->work.device == device && operation->stream != 0) found.push_back(operation);
    std::ranges::reverse(found);  // so that a waiter sleeps once, not once for each
    return found;
  }

 private:
  struct Resident {
    OperationPtr operation;
    Block* block;
  };

  int resting_device() {
    if (runtime().stalled_device >= 0 && chunk_bytes() >= runtime().stalled_after)
      return runtime().stalled_device;
    if (Clock::now() < next_slow_turn_) return runtime().machine.slow_device;
    next_slow_turn_ = Clock::now() + std::chrono::milliseconds(20);
    return -1;
  }

  [[noreturn]] void run() {
    Lock lock(runtime().mutex);
    for (;;) {
      if (std::exchange(configuration_, runtime().configuration) != runtime().configuration)
        seed_shuffles(runtime().machine.seed);
      start_operations();
      admit_blocks();
      std::shuffle(residents_.begin(), residents_.end(), Shuffler());
      const int resting = resting_device();
      const unsigned most_passes = runtime().stalled_device >= 0 ? 1 : 16;  // so that a stall comes promptly
      lock.unlock();
      for (const Resident& resident : residents_)
        if (resident.operation->work.device != resting && take_turn(*resident.block, most_passes))
          progressed_ = true;
      lock.lock();
      retire_blocks();
      rest(lock);
    }
  }

  [[noreturn]] void run_callbacks() {
    this_thread().in_callback = true;
    Lock lock(runtime().mutex);
    for (;;) {
      callback_due_.wait(lock, [this] { return !callbacks_.empty(); });
      const OperationPtr operation = callbacks_.front();
      callbacks_.pop_front();
      lock.unlock();
      operation->work.action();
      lock.lock();
      called_back_.push_back(operation);
      news_.notify_one();
    }
  }

  static bool may_dawdle(const Operation& operation) {
    return operation.work.action && !operation.work.callback && !operation.awaited &&
           operation.after_end.empty() && operation.after_start.empty() &&
           Clock::now() < operation.time + copy_delay;
  }

  void start_operations() {
    for (const OperationPtr& operation : std::exchange(called_back_, {})) end(operation);
    std::vector<OperationPtr> dawdling;
    while (!ready_.empty()) {
      std::swap(ready_[Shuffler()() % ready_.size()], ready_.back());
      const OperationPtr operation = std::move(ready_.back());
      ready_.pop_back();
      if (may_dawdle(*operation))
        dawdling.push_back(operation);
      else
        start(operation);
    }
    ready_ = std::move(dawdling);
  }

  void start(const OperationPtr& operation) {
    const Work& work = operation->work;
    operation->started = progressed_ = true;
    clear_way(operation->after_start);
    if (work.kernel) {
      runtime().launched_blocks += work.blocks;
      operation->blocks_to_end = work.blocks;
      operation->blocks_to_start.resize(work.blocks);
      std::iota(operation->blocks_to_start.begin(), operation->blocks_to_start.end(), 0);
      std::shuffle(operation->blocks_to_start.begin(), operation->blocks_to_start.end(), Shuffler());
      launching_.push_back(operation);
    } else if (work.callback) {
      callbacks_.push_back(operation);
      callback_due_.notify_one();
    } else {
      if (work.action) work.action();
      end(operation);
    }
  }

  void end(const OperationPtr& operation) {
    operation->done = progressed_ = true;
    operation->time = Clock::now();
    pending_.erase(operation->id);
    operation->work.action = nullptr;
    clear_way(operation->after_end);
    if (operation->awaited) ended_.notify_all();
  }

  void clear_way(std::vector<OperationPtr>& followers) {
    for (const OperationPtr& follower : std::exchange(followers, {}))
      if (--follower->obstacles == 0) ready_.push_back(follower);
  }

  // Kernels take turns at the free places, so none can count on being resident as a whole.
  void admit_blocks() {
    for (bool admitted = true; admitted;) {
      admitted = false;
      std::shuffle(launching_.begin(), launching_.end(), Shuffler());
      for (const OperationPtr& operation : launching_) {
        int& occupied = occupied_[operation->work.device];
        if (occupied >= runtime().machine.resident_blocks) continue;
        ++occupied;
        residents_.push_back({operation, &start_block(operation->work, operation->blocks_to_start.back())});
        operation->blocks_to_start.pop_back();
        admitted = true;
      }
      std::erase_if(launching_,
                    [](const OperationPtr& operation) { return operation->blocks_to_start.empty(); });
    }
  }

  void retire_blocks() {
    std::erase_if(residents_, [this](const Resident& resident) {
      if (!retire_if_ended(*resident.block)) return false;
      --occupied_[resident.operation->work.device];
      if (--resident.operation->blocks_to_end == 0) {
        sanitizers::acquire(&resident.operation->work);
        end(resident.operation);
      }
      return true;
    });
  }

  // Blocks that only spin are waiting for another thread or process, which needs the processor.
  void rest(Lock& lock) {
    if (std::exchange(progressed_, false)) {
      idle_rounds_ = 0;
      last_progress_ = Clock::now();
      return;
    }
    if (!called_back_.empty() ||
        !std::ranges::all_of(ready_, [](const auto& next) { return may_dawdle(*next); }))
      return;
    if (pending_.empty()) return news_.wait(lock);
    if (Clock::now() - last_progress_ > std::chrono::seconds(runtime().machine.hang_seconds)) report_hang();
    if (++idle_rounds_ <= 8) return;
    if (idle_rounds_ <= 24 && !residents_.empty()) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    } else {
      news_.wait_for(lock, std::min<Clock::duration>(idle_rounds_ * 1us, 200us));
    }
  }

  [[nodiscard]] std::string obstacles_of(const OperationPtr& operation) const {
    std::string text;
    for (const auto& [id, other] : pending_) {
      if (std::ranges::count(other->after_end, operation) > 0)
        text += fmt::format(", waits for #{} to end", id);
      if (std::ranges::count(other->after_start, operation) > 0)
        text += fmt::format(", is behind #{} in the hardware queue", id);
    }
    return text;
  }

  [[noreturn]] void report_hang() const {
    std::string text = fmt::format("hang: nothing has moved for {} s", runtime().machine.hang_seconds);
    std::set<std::uintptr_t> stalled_streams;
    for (const auto& [id, operation] : pending_) {
      if (!operation->started && !stalled_streams.insert(operation->stream).second) continue;
      text +=
          fmt::format("\n  device {}, stream {:#x}: #{} {}{}", operation->work.device, operation->stream, id,
                      operation->work.what, operation->started ? ", running" : obstacles_of(operation));
      for (const Resident& resident : residents_)
        if (resident.operation == operation) text += "\n    " + describe(*resident.block);
      if (!operation->blocks_to_start.empty())
        text += fmt::format("\n    {} more blocks wait for one of the device's {} places",
                            operation->blocks_to_start.size(), runtime().machine.resident_blocks);
    }
    for (const std::string_view function : blocked_calls_)
      text += fmt::format("\n  a host thread waits in {}", function);
    fault(text);
  }

  std::once_flag threads_started_;
  std::condition_variable news_;
  std::condition_variable ended_;
  std::condition_variable callback_due_;
  std::map<std::uint64_t, OperationPtr> pending_;
  std::vector<OperationPtr> ready_;
  std::vector<OperationPtr> launching_;
  std::deque<OperationPtr> callbacks_;
  std::vector<OperationPtr> called_back_;
  Clock::time_point next_slow_turn_;
  std::vector<Resident> residents_;
  std::map<int, OperationPtr> queue_tails_;
  std::map<int, int> occupied_;
  std::uint64_t last_id_ = 0;
  int configuration_ = 0;
  bool progressed_ = false;
  std::int64_t idle_rounds_ = 0;
  Clock::time_point last_progress_;
  std::multiset<std::string_view> blocked_calls_;
};

}  // namespace

void divert_launches(void (*run)(const Launch&)) {
  const std::lock_guard lock(runtime().mutex);
  launch_runner = run;
}

OperationPtr submit(Work work, std::uintptr_t stream, const std::vector<OperationPtr>& after) {
  if (work.kernel && launch_runner) {
    work.action =
        std::bind_front(launch_runner, Launch{work.device, work.blocks, work.threads, work.arguments});
    work.kernel = nullptr;
    work.callback = true;
  }
  return immortal<Executor>().submit(std::move(work), stream, after);
}

bool finished(const OperationPtr& operation) {
  if (!operation || operation->done) return true;
  immortal<Executor>().hurry(*operation);
  return false;
}

void await(const OperationPtr& operation) {
  if (!finished(operation)) immortal<Executor>().await(operation);
}

void await_running_kernels() {
  for (int device = 0; device < most_devices; ++device)
    for (const OperationPtr& operation : immortal<Executor>().pending_on(device))
      if (operation->work.kernel && operation->started) await(operation);
}

void synchronise_device(int device) {
  ++runtime().synchronisations;
  for (const OperationPtr& operation : immortal<Executor>().pending_on(device)) await(operation);
}

}  // namespace tutti::standin
