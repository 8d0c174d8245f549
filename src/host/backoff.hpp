#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>

#include "src/host/cpu_pressure.hpp"
#include "transport/doorbell.hpp"

namespace tutti::host {

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Passes the time between polls: spins, then yields the core, then sleeps at the doorbell.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;

  Backoff(Doorbell& doorbell, CpuPressure cpu_pressure) : doorbell_(doorbell), cpu_pressure_(cpu_pressure) {}
  Backoff(const Backoff&) = delete;
  ~Backoff() { reset(); }

  // Call after progress.
  void reset() {
    if (about_to_sleep_) doorbell_.disarm();
    about_to_sleep_ = false;
    polls_ = 0;
  }

  // True once the wait is long enough that the caller should check why it lasts.
  [[nodiscard]] bool about_to_sleep() const { return about_to_sleep_; }

  // Call after each poll that found nothing.
  void pause() {
    pause([this](Clock::duration waited) { sleep_at_doorbell(waited); });
  }

  void sleep_at_doorbell(Clock::duration waited) {
    doorbell_.sleep(std::clamp<Clock::duration>(waited, kShortNap, kLongNap));
  }

  // Like pause(), for a thread that more than the doorbell may wake. `sleep` gets the time waited so far.
  template <typename Sleep>
  void pause(const Sleep& sleep) {
    const unsigned blind_polls = cpu_pressure_ == CpuPressure::oversubscribed ? 0 : kBlindPolls;
    if (polls_ < blind_polls) {
      ++polls_;
      return relax();
    }
    const Clock::time_point now = Clock::now();
    if (polls_ == blind_polls) since_ = now;
    polls_ = blind_polls + 1;
    const Clock::duration waited = now - since_;
    const bool yields = cpu_pressure_ == CpuPressure::oversubscribed ||
                        (cpu_pressure_ == CpuPressure::dedicated && now >= yield_again_at);
    if (cpu_pressure_ != CpuPressure::oversubscribed && waited < (yields ? kSpinning : kSpinningInstead)) {
      relax();
    } else if (yields && waited < kYielding) {
      sched_yield();
      // A peer on this core soon yields it back, but another program keeps it for a whole time slice. So
      // after a long yield this thread sleeps instead, since a sleeper gets the core as soon as it wakes.
      if (Clock::now() - now > kYielding) yield_again_at = now + std::chrono::milliseconds(500);
    } else if (!doorbell_.armed()) {
      doorbell_.arm();
      about_to_sleep_ = true;
    } else {
      sleep(waited);
    }
  }

 private:
  static constexpr unsigned kBlindPolls = 128;  // polls before the clock is first read
  static constexpr std::chrono::microseconds kSpinning{30};
  static constexpr std::chrono::microseconds kSpinningInstead{80};  // how long to spin if it will not yield
  static constexpr std::chrono::microseconds kYielding{500};
  static constexpr std::chrono::milliseconds kShortNap{1};
  static constexpr std::chrono::milliseconds kLongNap{100};

  static inline thread_local constinit Clock::time_point yield_again_at;

  Doorbell& doorbell_;
  CpuPressure cpu_pressure_;
  bool about_to_sleep_ = false;
  unsigned polls_ = 0;

  Clock::time_point since_;
};

}  // namespace tutti::host
