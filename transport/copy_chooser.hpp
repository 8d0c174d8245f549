// Finds the fastest copy method by timing the copies that a program makes anyway. Now and then it holds a
// trial: a few copies by the best method so far, and then a few by a rival. The worse a rival did, the longer
// it waits for its next trial, so each costs under 1% of the time.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "transport/copy.hpp"
#include "tutti/detail/core/call.hpp"

namespace tutti {

// A set of methods, with a bit for each.
using CopyMethods = std::uint8_t;
constexpr CopyMethods bit_of(CopyMethod method) { return 1U << static_cast<unsigned>(method); }
#ifdef __x86_64__
inline constexpr CopyMethods kCachedCopies = bit_of(CopyMethod::vector) | bit_of(CopyMethod::string);
#else
inline constexpr CopyMethods kCachedCopies = bit_of(CopyMethod::vector);
#endif

struct CopyChoice {
  CopyMethod method = CopyMethod::vector;
  bool timed = false;  // the chooser must then be told what the copy cost
};

// Chooses for one sort of call.
class CopyChooser {
 public:
  static constexpr int kTimedCopies = 4;  // of each method in a trial

  // A method in `caching` gains from what it left in the caches during the call before. So as the rival of
  // any other it first runs untimed, for a whole call.
  CopyChooser(CopyMethods methods, CopyMethods caching, CopyMethod first);

  [[nodiscard]] CopyMethod best() const { return best_; }
  // The method for the next copy, of `bytes`, in a call that makes such copies of `call_bytes` in all.
  CopyChoice next(std::size_t bytes, std::uint64_t call_bytes) {
    copied_ += bytes;
    return copied_ < next_trial_ ? CopyChoice{best_} : next_in_trial(bytes, call_bytes);
  }
  // Takes the cost of a timed copy, at any time after it.
  void record(CopyMethod method, std::chrono::nanoseconds cost, std::size_t bytes);

 private:
  struct Trial {
    CopyMethod rival;
    std::uint64_t untimed_bytes;  // how much of the rival's untimed run is left
    std::uint64_t rival_bytes = 0;
    int chosen = 0;
    // These have the best method first, and then the rival.
    std::array<int, 2> recorded{};
    std::array<std::array<double, kTimedCopies>, 2> byte_costs{};
  };

  CopyChoice next_in_trial(std::size_t bytes, std::uint64_t call_bytes);
  std::uint64_t& due(CopyMethod method) { return due_.at(static_cast<std::size_t>(method)); }

  CopyMethod best_;
  CopyMethods caching_;
  std::uint64_t copied_ = 0;  // in bytes, which are the chooser's clock
  std::uint64_t next_trial_;
  std::array<std::uint64_t, kCopyMethodNames.size()> due_{};  // never, for the best method
  std::optional<Trial> trial_;
};

// A chooser for each kind of call and power of two of its size, since each meets the caches differently.
class CopyChoosers {
 public:
  // A `forced` method is taken wherever it is among those offered.
  CopyChoosers(std::optional<CopyMethod> forced, CopyMethods caching) : forced_(forced), caching_(caching) {}

  // The result lives as long as this object.
  CopyChooser& chooser_for(Kind kind, std::uint64_t call_bytes, CopyMethods methods) {
    const std::uint32_t key = static_cast<std::uint32_t>(std::bit_width(call_bytes)) << 16 |
                              static_cast<std::uint32_t>(kind) << 8 | methods;
    if (key != latest_key_) look_up(key, methods);
    return *latest_;
  }

 private:
  void look_up(std::uint32_t key, CopyMethods methods);

  std::optional<CopyMethod> forced_;
  CopyMethods caching_;
  std::unordered_map<std::uint32_t, CopyChooser> choosers_;
  std::uint32_t latest_key_ = 0;
  CopyChooser* latest_ = nullptr;
};

class CopyTimer {
 public:
  // This waits until the last store has left the core.
  [[nodiscard]] std::chrono::nanoseconds elapsed() const {
#ifndef __SANITIZE_THREAD__  // which knows no fences
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
    return std::chrono::steady_clock::now() - start_;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tutti
