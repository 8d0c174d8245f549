// How a thread passes the time between polls.
#pragma once

#include <chrono>

#include "src/host/cpu_pressure.hpp"

namespace tutti::host {

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A wait that is too short to be worth reading the clock.
class BriefWait {
 public:
  static constexpr int kUsualPolls = 512;
  // This is for a caller that asked not to wait. It takes about as long as leaving a call to the background.
  static constexpr int kFewPolls = 48;

  // With no polls it looks once.
  BriefWait(CpuPressure cpu_pressure, int polls) : cpu_pressure_(cpu_pressure), polls_(polls) {}

  // Returns whether `ready` became true.
  template <typename Ready>
  [[nodiscard, gnu::always_inline]] bool until(const Ready& ready) const {
    constexpr int kPollsInAYield = 32;
    bool yields = false;
    for (int left = polls_; !ready(); left -= yields ? kPollsInAYield : 1) {
      if (left <= 0) return false;
      if (left == polls_) yields = polls_ >= kUsualPolls && is_crowded(cpu_pressure_);
      yields ? yield_core(cpu_pressure_) : relax();
    }
    return true;
  }

 private:
  CpuPressure cpu_pressure_;
  int polls_;
};

// Spins, and then yields the core, until it is time to sleep.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Backoff(CpuPressure cpu_pressure) : cpu_pressure_(cpu_pressure) {}

  // Call this after progress.
  void reset() {
    polls_ = 0;
    since_ = {};
  }

  // Call this after each poll that found nothing. It returns false, at once, if the thread should sleep.
  bool pause() {
    const bool crowded = is_crowded(cpu_pressure_);
    if (!crowded && polls_ < kBlindPolls) {
      ++polls_;
      relax();
      return true;
    }
    polls_ = kBlindPolls;
    const Clock::time_point now = Clock::now();
    if (since_ == Clock::time_point()) since_ = now;
    const Clock::duration waited = now - since_;
    const bool yields = crowded || (cpu_pressure_ == CpuPressure::dedicated && yielding_pays(now));
    if (waited >= (yields ? kYielding : kSpinningInstead)) return false;
    crowded || (yields && waited >= kSpinning) ? yield_core(cpu_pressure_) : relax();
    return true;
  }

  // Call this only after pause() has returned false.
  [[nodiscard]] Clock::duration waited() const { return Clock::now() - since_; }

 private:
  static constexpr unsigned kBlindPolls = 128;  // polls before the clock is first read
  static constexpr std::chrono::microseconds kSpinning{30};
  static constexpr std::chrono::microseconds kSpinningInstead{80};  // how long to spin if it will not yield
  static constexpr std::chrono::microseconds kYielding{500};

  CpuPressure cpu_pressure_;
  unsigned polls_ = 0;
  Clock::time_point since_;
};

}  // namespace tutti::host
