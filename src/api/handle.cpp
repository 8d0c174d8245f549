#include "src/api/handle.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "tutti/detail/os/thread.hpp"

namespace {

std::atomic<tuttiComm*> newest{nullptr};  // release/acquire: publishes the list of all handles

// Old kernels and some sandboxes lack membarrier.
bool has_membarrier() {
  const long commands = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

// Acts as a full fence in every thread of this process. Returns false if the system refuses.
bool fence_all_threads() {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
         syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}

}  // namespace

struct tuttiComm::AllHandles {
  // A forked child speaks for none of its parent's ranks.
  AllHandles() {
    pthread_atfork(nullptr, nullptr, [] {
      for (tuttiComm* handle = newest.exchange(nullptr); handle; handle = handle->older_) {
        handle->open_ = handle->unfenced_ = nullptr;
        handle->stage_ = Stage::inherited;
      }
    });
  }

  // A process that exits in good order has left, not died. This runs after the program's exit handlers and
  // the destructors of its globals, which may therefore make calls.
  [[gnu::destructor]] static void leave_at_exit() {
    for_each([](tutti::Communicator& communicator) { communicator.start_exit(); });
    for_each([](tutti::Communicator& communicator) { communicator.finish_exit(); });
  }

  template <typename Visit>
  static void for_each(const Visit& visit) {
    for (tuttiComm* handle = newest.load(std::memory_order_acquire); handle; handle = handle->older_) {
      if (handle->stage_ == Stage::making) handle->close();
      // The lock is not kept, so that an abort can end a wait.
      std::unique_lock lock(handle->mutex_);
      tutti::Communicator* communicator = handle->open_.load();
      if (!communicator) continue;
      handle->used_by_exit_ = true;
      lock.unlock();
      tutti::api::guarded("exit", [&] { visit(*communicator); });
      handle->used_by_exit_ = false;
    }
  }

  // CUDA's exit handlers may wait for running kernels, so those must be stopped first. Handlers run in
  // reverse order, so this one can be registered only after CUDA has started.
  static void end_kernels_before_cuda_ends() {
    [[maybe_unused]] static const int registered = std::atexit(
        [] { for_each([](tutti::Communicator& communicator) { communicator.end_kernels_at_exit(); }); });
  }
};

tuttiComm::tuttiComm() : older_(newest.load()) {
  static const AllHandles all_handles;
  while (!newest.compare_exchange_weak(older_, this)) {
  }
}

tuttiComm* tuttiComm::make(const Maker& maker, tutti::Settings settings, tuttiComm* parent) {
  if (settings.blocking) {
    std::unique_ptr<tutti::Communicator> communicator = maker(std::move(settings));
    auto* handle = new tuttiComm;
    handle->fill(std::move(communicator), std::nullopt);
    return handle;
  }
  auto* handle = new tuttiComm;
  settings.interrupt = [handle] {
    if (handle->stage_ == Stage::closed)
      tutti::fail(tuttiRemoteError, "init: a rank was aborted by tuttiCommAbort.");
  };
  handle->being_made_ = true;
  if (parent) ++parent->children_;
  const auto end = [=] {
    if (parent) --parent->children_;
    handle->being_made_ = false;
  };
  try {
    tutti::start_thread([=] {
      try {
        handle->fill(maker(settings), std::nullopt);
      } catch (...) {
        handle->fill(nullptr, tutti::api::current_error());
      }
      end();
    }).detach();
  } catch (...) {
    end();
    throw;
  }
  return handle;
}

void tuttiComm::fill(std::unique_ptr<tutti::Communicator> communicator,
                     const std::optional<tutti::Error>& failure) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::making) return;
  init_failure_ = failure;
  if (communicator && communicator->engine()) AllHandles::end_kernels_before_cuda_ends();
  if (has_membarrier()) unfenced_.store(communicator.get(), std::memory_order_release);
  open_.store(communicator.release(), std::memory_order_release);
  stage_ = failure ? Stage::unmade : Stage::open;
}

void tuttiComm::close() {
  if (inherited()) return;
  std::unique_lock lock(mutex_);
  stage_ = Stage::closed;
  const bool used_without_fence = unfenced_.exchange(nullptr) != nullptr;
  const std::unique_ptr<tutti::Communicator> communicator(open_.exchange(nullptr));
  lock.unlock();
  // A thread that CUDA holds up for longer cleans up after itself.
  tutti::poll_until(
      [&](tutti::Seconds waited) { return !being_made_ || waited > tutti::timeouts::kAbortCuda; });
  if (!communicator) return;
  communicator->watchdog().abort();
  // A sandbox that was entered after init may refuse. A processor's stores then have a long time to drain.
  if (used_without_fence && !fence_all_threads()) std::this_thread::sleep_for(tutti::timeouts::kStoreDrain);
  tutti::poll_until([&](tutti::Seconds) { return users_ == 0 && !used_by_exit_; });
}

tutti::Communicator* tuttiComm::use_with_fence() {
  // These two and their counterparts in close() are sequentially consistent, so one side sees the other.
  users_.fetch_add(0);
  if (tutti::Communicator* communicator = open_.load()) return communicator;
  end_use();
  refuse();
}

void tuttiComm::refuse() const {
  const Stage stage = stage_;
  if (stage == Stage::unmade) throw tutti::Error(*init_failure_);
  if (stage == Stage::closed) tutti::fail(tuttiInvalidArgument, "comm has been destroyed or aborted.");
  if (stage == Stage::inherited)
    tutti::fail(tuttiInvalidUsage,
                "comm belongs to the process that forked this one. Make a communicator here.");
  tutti::fail(tuttiInvalidArgument,
              "comm is not ready. Wait until tuttiCommGetAsyncError gives tuttiSuccess.");
}
