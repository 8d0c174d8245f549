#pragma once

#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <thread>
#include <utility>

namespace tutti {

// The name of one of the library's threads. It includes the thread's id, since new threads inherit the name.
inline std::array<char, 16> thread_name(pid_t thread) {
  std::array<char, 16> name{};
  std::snprintf(name.data(), name.size(), "tutti-%x", static_cast<unsigned>(thread));
  return name;
}

// Starts a thread of the library's own. The thread blocks all signals, since those are for the program's
// threads.
template <typename Body>
std::jthread start_thread(Body body) {
  struct AllBlocked {
    AllBlocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, &before);
    }
    ~AllBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } const inherited;
  return std::jthread([body = std::move(body)](const std::stop_token& stop) mutable {
    prctl(PR_SET_NAME, thread_name(gettid()).data());
    if constexpr (std::is_invocable_v<Body&>) {
      body();
    } else {
      body(stop);
    }
  });
}

}  // namespace tutti
