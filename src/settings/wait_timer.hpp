#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <thread>

#include "src/settings/settings.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/os/write.hpp"

namespace tutti {

inline std::string named(const Settings& settings, std::string_view text) {
  return fmt::format("{}{}{}", settings.name, settings.name.empty() ? "" : ": ", text);
}

inline void log(const Settings& settings, std::string_view text) {
  print_to_stderr(named(settings, text).c_str());
}

// One wait for a late peer: it is named on stderr after a minute, and is an error only past the timeout.
class WaitTimer {
 public:
  using Clock = std::chrono::steady_clock;

  // `describe` says who waits for whom.
  void check(const Settings& settings, const std::function<std::string()>& describe,
             Clock::time_point now = Clock::now()) {
    if (settings.interrupt) settings.interrupt();
    const Seconds waited = now - start_;
    if (settings.timeout && waited >= *settings.timeout) {
      fail(tuttiRemoteError,
           "{}, and gave up after {:g} s. Find what holds that rank up, or raise TUTTI_TIMEOUT.", describe(),
           settings.timeout->count());
    }
    if (!complained_ && waited >= kComplaint) {
      complained_ = true;
      log(settings, describe() + ", a minute so far. Set TUTTI_TIMEOUT to make such a wait an error.");
    }
  }

  [[nodiscard]] Seconds waited() const { return Clock::now() - start_; }
  // Until `describe` is next needed.
  [[nodiscard]] Seconds remaining(const Settings& settings) const {
    return std::min(settings.timeout.value_or(Seconds::max()), complained_ ? Seconds::max() : kComplaint) -
           waited();
  }

 private:
  static constexpr Seconds kComplaint{60};

  Clock::time_point start_ = Clock::now();
  bool complained_ = false;
};

// For what rings no bell. `done` gets the time waited so far, to which the naps add at most an eighth.
template <typename Done>
void poll_until(const Done& done) {
  for (const WaitTimer timer; !done(timer.waited());)
    std::this_thread::sleep_for(std::clamp(timer.waited() / 8, Seconds(100e-6), Seconds(0.02)));
}

// Something that counts only once it has lasted, since news that would explain it may be on its way.
class Debounce {
 public:
  bool outlasted(bool holds, Seconds limit = Seconds(0.4)) {
    const WaitTimer::Clock::time_point now = WaitTimer::Clock::now();
    if (!holds || !std::exchange(held_, true)) since_ = now;
    held_ = holds;
    return now - since_ > limit;
  }

 private:
  bool held_ = false;
  WaitTimer::Clock::time_point since_;
};

}  // namespace tutti
