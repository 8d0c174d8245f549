// Helpers for writing without the risk of a signal that ends the process.
#pragma once

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <initializer_list>

namespace tutti {

// The kernel sends SIGXFSZ to a thread that takes a file past `ulimit -f`, and SIGPIPE to one that writes to
// a pipe with no reader. While this object lives, such a call only fails, with EFBIG or EPIPE. The program's
// handlers, its other threads and the signals that were already pending are left alone.
class WriteSignalGuard {
 public:
  WriteSignalGuard() {
    sigset_t pending;
    sigpending(&pending);
    sigemptyset(&discarded_);
    for (const int number : {SIGXFSZ, SIGPIPE}) {
      if (sigismember(&pending, number) == 0) sigaddset(&discarded_, number);
    }
    pthread_sigmask(SIG_BLOCK, &discarded_, &mask_before_);
  }
  WriteSignalGuard(const WriteSignalGuard&) = delete;
  WriteSignalGuard& operator=(const WriteSignalGuard&) = delete;
  ~WriteSignalGuard() {
    const int cause = errno;
    const timespec no_wait{};
    while (sigtimedwait(&discarded_, nullptr, &no_wait) > 0) continue;
    pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
    errno = cause;
  }

 private:
  sigset_t discarded_{};
  sigset_t mask_before_{};
};

// Every line that the library prints goes through here. It allocates nothing, so it can report a shortage.
inline void print_to_stderr(const char* line) noexcept {
  const WriteSignalGuard guard;
  std::fprintf(stderr, "tutti: %s\n", line);
  std::fflush(stderr);
}

}  // namespace tutti
