#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <thread>

#include "src/settings/settings.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/os/write.hpp"

namespace tutti {

// Puts the communicator's name, if it has one, before the text.
inline std::string named(const Settings& settings, std::string_view text) {
  return fmt::format("{}{}{}", settings.name, settings.name.empty() ? "" : ": ", text);
}

inline void log(const Settings& settings, std::string_view text) {
  print_to_stderr(named(settings, text).c_str());
}

// Times one wait for a late peer. The peer is named on stderr after a minute, and is an error past the
// timeout.
class WaitTimer {
 public:
  WaitTimer() = default;
  explicit WaitTimer(Time start) : start_(start) {}

  // `describe` says who waits for whom.
  void check(const Settings& settings, const std::function<std::string()>& describe) {
    if (settings.interrupt) settings.interrupt();
    check_time(settings, describe, steady_now());
  }
  void check_time(const Settings& settings, const std::function<std::string()>& describe, Time now) {
    if (settings.timeout && waited(now) >= *settings.timeout)
      give_up(settings, describe(), *settings.timeout);
    if (!reported_ && waited(now) >= timeouts::kStallReport) {
      reported_ = true;
      log(settings,
          describe() + ", a minute so far." +
              (settings.program_sets_timeout ? "" : " Set TUTTI_TIMEOUT to make such a wait an error."));
    }
  }
  [[noreturn]] static void give_up(const Settings& settings, const std::string& description, Seconds after) {
    fail(tuttiRemoteError, "{}, and gave up after {:.6g} s. Find what holds that rank up, or raise {}.",
         description, after.count(), settings.program_sets_timeout ? "the timeout" : "TUTTI_TIMEOUT");
  }

  [[nodiscard]] Seconds waited(Time now = steady_now()) const { return now - start_; }
  // Returns the time until check() next needs a description.
  [[nodiscard]] Seconds remaining(const Settings& settings, Time now) const {
    return std::min(settings.timeout.value_or(Seconds::max()),
                    reported_ ? Seconds::max() : timeouts::kStallReport) -
           waited(now);
  }

 private:
  Time start_ = steady_now();
  bool reported_ = false;
};

// Waits for something that wakes no thread. `done` gets the time waited so far, to which the sleeps add at
// most an eighth.
template <typename Done>
void poll_until(const Done& done) {
  for (const WaitTimer timer; !done(timer.waited());)
    std::this_thread::sleep_for(std::clamp(timer.waited() / 8, Seconds(100e-6), timeouts::kTick / 5));
}

// A condition that counts only once it has lasted, since a notice that would explain it may be on its way.
class Debounce {
 public:
  bool outlasted(bool holds, Seconds limit, Time now = steady_now()) {
    since_ = holds ? std::optional(since_.value_or(now)) : std::nullopt;
    return since_ && now - *since_ > limit;
  }

 private:
  std::optional<Time> since_;
};

}  // namespace tutti
