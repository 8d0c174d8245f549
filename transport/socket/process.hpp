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

// Names this process, and differs between containers as a pid does not. It is no ground for trust.
std::uint32_t own_process();

// Whether the calling thread is the program's, and not one of the library's own.
bool on_programs_thread();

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

// Returns 0 if that is no open socket.
ino_t socket_inode(int fd);
// Returns the socket that `open` makes, or an empty one with errno set. A forked child closes its copy, which
// would hide this process's death from its peers.
Descriptor own_socket(const std::function<int()>& open);

}  // namespace tutti
