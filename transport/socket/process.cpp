#include "transport/socket/process.hpp"

#include <sys/stat.h>

#include <map>

#include "transport/socket/secret.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti {
namespace {

// Entries outlive their sockets. The inode tells whether a number is still the library's.
struct OwnSockets {
  ~OwnSockets() {
    for (const auto& [fd, inode] : inodes) {
      if (socket_inode(fd) == inode) close(fd);
    }
  }
  std::map<int, ino_t> inodes;
};

}  // namespace

std::uint32_t own_process() {
  static const auto mark = static_cast<std::uint32_t>(random_word());
  return mark + getpid();
}

bool on_programs_thread() {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  return name != thread_name(gettid());
}

ino_t socket_inode(int fd) {
  struct stat file {};
  return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

Descriptor own_socket(const std::function<int()>& open) {
  const PerProcess<OwnSockets> own;
  Descriptor socket(open());
  if (socket) own->inodes[socket.get()] = socket_inode(socket.get());
  return socket;
}

}  // namespace tutti
