#include "tests/faults/tripwire.hpp"

#include <dlfcn.h>
#include <sys/socket.h>

#include <atomic>

namespace tutti::faults {
namespace {

std::atomic<void (*)(int)> each_step{nullptr};
std::atomic<int> steps_taken{0};

void take_step() {
  if (const auto step = each_step.load()) step(steps_taken++);
}

}  // namespace

void at_each_step(void (*step)(int)) { each_step = step; }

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
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
