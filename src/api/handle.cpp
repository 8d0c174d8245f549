#include "src/api/handle.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>

#include <thread>

namespace {

std::atomic<tuttiComm*> newest{nullptr};  // release/acquire: publishes the list of all handles

// Acts as a full fence in every thread of this process.
void fence_all_threads() {
  syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
  syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
}

}  // namespace

// A process that exits in good order has left, not died. A forked child speaks for none of its parent's
// ranks.
struct tuttiComm::AtExit {
  ~AtExit() {
    for (tuttiComm* handle = newest.load(std::memory_order_acquire); handle; handle = handle->older_) {
      if (!handle->made_here()) continue;
      const std::lock_guard lock(handle->mutex_);
      if (tutti::Communicator* communicator = handle->open_.load()) communicator->leave();
    }
  }
};

tuttiComm* tuttiComm::adopt(std::unique_ptr<tutti::Communicator> communicator) {
  static const AtExit at_exit;
  auto* handle = new tuttiComm;
  handle->open_.store(communicator.release(), std::memory_order_release);
  handle->pid_ = getpid();
  handle->older_ = newest.load();
  while (!newest.compare_exchange_weak(handle->older_, handle)) {
  }
  return handle;
}

void tuttiComm::close() {
  if (!made_here()) return;
  std::unique_lock lock(mutex_);
  const std::unique_ptr<tutti::Communicator> communicator(open_.exchange(nullptr));
  lock.unlock();
  if (!communicator) return;
  communicator->monitor().abort();
  fence_all_threads();
  while (users_.load(std::memory_order_acquire) != 0)
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void tuttiComm::refuse() { tutti::fail(tuttiInvalidArgument, "comm has been destroyed or aborted."); }
