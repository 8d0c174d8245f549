// What keeps one process apart from another and from its own forked children, and the library's threads apart
// from the program's.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti {

// Unlike a pid, it differs between containers. For naming a process, never for trusting one.
std::uint32_t own_process();

// Whether the calling thread is the program's, and not one of the library's own.
bool on_programs_thread();
// Whether the program has just one thread. False if /proc does not tell.
bool program_has_one_thread();

// Holds the lock of the process's one State, which is there until the process ends. A forked child destroys
// its copy, and starts afresh.
template <typename State>
class PerProcess {
 public:
  State& operator*() const { return one().state; }
  State* operator->() const { return &**this; }

 private:
  struct Guarded {
    std::mutex mutex;
    State state;
  };
  static Guarded& one() {
    static auto* const guarded = new Guarded;
    [[maybe_unused]] static const int watched =
        pthread_atfork([] { guarded->mutex.lock(); }, [] { guarded->mutex.unlock(); },
                       [] {
                         std::destroy_at(&guarded->state);
                         std::construct_at(&guarded->state);
                         guarded->mutex.unlock();
                       });
    return *guarded;
  }

  const std::lock_guard<std::mutex> lock_{one().mutex};
};

// 0 if that is no open socket.
ino_t socket_inode(int fd);
// The socket that `open` returns, which no forked child keeps: that would hide this process's death from its
// peers. Empty, with errno set, if `open` fails.
Descriptor own_socket(const std::function<int()>& open);

}  // namespace tutti
