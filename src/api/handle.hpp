#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "src/api/boundary.hpp"
#include "src/communicator/communicator.hpp"

// What a tuttiComm_t points to. It is never freed, so that a call racing with an abort, or made after a
// destroy, gets an error and not freed memory.
struct tuttiComm {
 public:
  // The communicator, kept alive for the thread that issues calls. It takes no lock and no fence, which would
  // stall each call on the previous message's cache miss; close() pays for that instead.
  class Use {
   public:
    explicit Use(tuttiComm* handle) : handle_(&tutti::api::required(handle, "comm")) {
      handle_->users_.store(handle_->users_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      communicator_ = handle_->open_.load(std::memory_order_acquire);
      if (!communicator_) [[unlikely]] {
        end();
        refuse();
      }
    }
    Use(Use&& other) noexcept
        : handle_(std::exchange(other.handle_, nullptr)), communicator_(other.communicator_) {}
    ~Use() {
      if (handle_) end();
    }

    tutti::Communicator& operator*() const { return *communicator_; }
    tutti::Communicator* operator->() const { return communicator_; }

   private:
    void end() {
      handle_->users_.store(handle_->users_.load(std::memory_order_relaxed) - 1, std::memory_order_release);
    }

    tuttiComm* handle_;
    tutti::Communicator* communicator_;
  };

  static tuttiComm* adopt(std::unique_ptr<tutti::Communicator> communicator);

  // Runs a short query from any thread.
  template <typename Query>
  auto inspect(const Query& query) {
    const std::lock_guard lock(mutex_);
    tutti::Communicator* communicator = open_.load(std::memory_order_relaxed);
    if (!communicator) refuse();
    return query(*communicator);
  }

  // False in a forked child, which has none of the communicator's threads.
  [[nodiscard]] bool made_here() const { return pid_ == getpid(); }

  // Ends any call in progress with an error, and frees the communicator. From any thread.
  void close();

 private:
  struct AtExit;
  [[noreturn]] static void refuse();

  std::atomic<tutti::Communicator*> open_{nullptr};  // owned; release/acquire publishes it
  std::atomic<int> users_{0};  // one writer; release/acquire: its uses precede the freeing
  std::mutex mutex_;
  int pid_ = 0;
  tuttiComm* older_ = nullptr;
};
