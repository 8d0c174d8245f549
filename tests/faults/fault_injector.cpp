#include "tests/faults/fault_injector.hpp"

#include <dlfcn.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <thread>

namespace tutti::faults {
namespace {

std::atomic<void (*)(int)> each_step{nullptr};
std::atomic<int> steps_taken{0};
std::atomic<int> accept_error{0};

void take_step() {
  if (const auto step = each_step.load()) step(steps_taken++);
}

}  // namespace

void at_each_step(void (*step)(int)) { each_step = step; }
void accept_nothing(int error) { accept_error = error; }

}  // namespace tutti::faults

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" __attribute__((visibility("default"))) ssize_t recvmsg(int socket, msghdr* message, int flags) {
  static auto* const real = reinterpret_cast<decltype(recvmsg)*>(dlsym(RTLD_NEXT, "recvmsg"));
  const ssize_t got = real(socket, message, flags);
  if (got > 0 && tutti::faults::steps_taken == 0) tutti::faults::take_step();
  return got;
}

extern "C" __attribute__((visibility("default"))) ssize_t send(int socket, const void* data, size_t bytes,
                                                               int flags) {
  static auto* const real = reinterpret_cast<decltype(send)*>(dlsym(RTLD_NEXT, "send"));
  if (tutti::faults::steps_taken > 0) tutti::faults::take_step();
  return real(socket, data, bytes, flags);
}

extern "C" __attribute__((visibility("default"))) int accept4(int socket, sockaddr* address,
                                                              socklen_t* length, int flags) {
  static auto* const real = reinterpret_cast<decltype(accept4)*>(dlsym(RTLD_NEXT, "accept4"));
  int family = 0;
  socklen_t bytes = sizeof family;
  if (tutti::faults::accept_error == 0 || getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &bytes) != 0 ||
      family == AF_UNIX)
    return real(socket, address, length, flags);
  std::this_thread::sleep_for(std::chrono::milliseconds(10));  // the caller will try again at once
  errno = tutti::faults::accept_error;
  return -1;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
