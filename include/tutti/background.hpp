#pragma once

#include <csignal>
#include <thread>
#include <utility>

namespace tutti {

// A thread of the library's own. It blocks all signals, since those are for the program's threads.
template <typename Body>
std::jthread in_background(Body body) {
  struct AllBlocked {
    AllBlocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, &before);
    }
    ~AllBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } const inherited;
  return std::jthread(std::move(body));
}

}  // namespace tutti
