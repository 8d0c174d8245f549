#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "src/api/errors.hpp"
#include "src/communicator/communicator.hpp"

// What a tuttiComm_t points to. It is never freed, so that a call racing with an abort, or made after a
// destroy, gets an error and not freed memory.
struct tuttiComm {
 public:
  // The communicator, kept alive for the thread that issues calls. It takes no lock and no fence, which would
  // stall each call on the previous message's cache miss; close() pays for that instead, with membarrier.
  class Use {
   public:
    explicit Use(tuttiComm* handle) : handle_(&tutti::api::required(handle, "comm")) {
      handle_->users_.store(handle_->users_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      communicator_ = handle_->unfenced_.load(std::memory_order_acquire);
      if (!communicator_) [[unlikely]]
        communicator_ = handle_->use_with_fence();
    }
    Use(Use&& other) noexcept
        : handle_(std::exchange(other.handle_, nullptr)), communicator_(other.communicator_) {}
    ~Use() {
      if (handle_) handle_->end_use();
    }

    tutti::Communicator& operator*() const { return *communicator_; }
    tutti::Communicator* operator->() const { return communicator_; }

   private:
    tuttiComm* handle_;
    tutti::Communicator* communicator_;
  };

  using Maker = std::function<std::unique_ptr<tutti::Communicator>(tutti::Settings)>;
  // If the settings say not to block, a thread makes the communicator, and until then `parent` is busy too.
  static tuttiComm* make(const Maker& maker, tutti::Settings settings, tuttiComm* parent);

  // Runs a short query from any thread.
  template <typename Query>
  auto inspect(const Query& query) {
    if (stage_ == Stage::inherited) refuse();
    const std::lock_guard lock(mutex_);
    tutti::Communicator* communicator = open_.load(std::memory_order_relaxed);
    if (!communicator) refuse();
    return query(*communicator);
  }

  // Whether it is being made, or a communicator is being made from it.
  [[nodiscard]] bool in_progress() const { return stage_ == Stage::making || children_ > 0; }
  // Why it could not be made, if so.
  [[nodiscard]] std::optional<tutti::Error> init_failure() const {
    return stage_ == Stage::unmade ? init_failure_ : std::nullopt;
  }
  // In a forked child, which has none of the communicator's threads.
  [[nodiscard]] bool inherited() const { return stage_ == Stage::inherited; }

  // Ends any call in progress with an error, and frees the communicator. From any thread.
  void close();

 private:
  enum class Stage : std::uint8_t { making, unmade, open, closed, inherited };
  struct AllHandles;
  tuttiComm();
  void fill(std::unique_ptr<tutti::Communicator> communicator, const std::optional<tutti::Error>& failure);
  [[noreturn]] void refuse() const;
  // The slow path of Use: without membarrier, or on a handle that is not open, for which it throws.
  tutti::Communicator* use_with_fence();
  void end_use() { users_.store(users_.load(std::memory_order_relaxed) - 1, std::memory_order_release); }

  [[maybe_unused]] const std::uint64_t magic_ = tutti::kCommMagic;  // first, where has_magic looks
  std::atomic<tutti::Communicator*> open_{nullptr};                 // owned; release/acquire publishes it
  // A copy of open_ if the system has membarrier, and otherwise null; release/acquire publishes it.
  std::atomic<tutti::Communicator*> unfenced_{nullptr};
  std::atomic<int> users_{0};  // one writer; release/acquire: its uses precede the freeing
  std::mutex mutex_;
  std::atomic<Stage> stage_{Stage::making};  // publishes the failure
  std::optional<tutti::Error> init_failure_;
  std::atomic<bool> being_made_{false};    // its thread is still inside the library
  std::atomic<bool> used_by_exit_{false};  // its use precedes the freeing
  std::atomic<int> children_{0};
  tuttiComm* older_ = nullptr;
};
