#include "transport/doorbell.hpp"

#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>

namespace tutti {
namespace {

// A socket that is bound with no name gets a null byte and five hexadecimal digits; see unix(7).
constexpr socklen_t kWakeAddressBytes = sizeof(sa_family_t) + 6;

Descriptor datagram_socket() {
  return Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

}  // namespace

WakeSocket::WakeSocket() : socket_(datagram_socket()) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t bytes = sizeof address;
  if (socket_ && bind(socket_.get(), generic, sizeof(sa_family_t)) == 0 &&
      getsockname(socket_.get(), generic, &bytes) == 0)
    name_ = std::strtoul(address.sun_path + 1, nullptr, 16);
}

void WakeSocket::drain() const {
  // The kernel queues only a few datagrams, so this limit stops nothing but a flood.
  for (int left = 16; left > 0 && recv(socket_.get(), nullptr, 0, 0) >= 0;) --left;
}

void Doorbell::sleep(Seconds waited, Seconds limit) {
  const Seconds nap = std::min(limit, std::max(waited, timeouts::kTick / 100));
  const timespec timeout{0, std::chrono::duration_cast<std::chrono::nanoseconds>(nap).count()};
  syscall(SYS_futex, &armed_, FUTEX_WAIT, kFutex, &timeout);
}

void Doorbell::wake() {
  const std::uint32_t armed = armed_.exchange(0);
  // A progress thread may still be asleep here when the program's thread has taken over, so this wakes all.
  if (armed == kFutex) syscall(SYS_futex, &armed_, FUTEX_WAKE, INT_MAX);
  if (armed <= kSocket) return;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%05x", armed & ~kSocket);
  if (const Descriptor sender = datagram_socket())
    sendto(sender.get(), nullptr, 0, 0, reinterpret_cast<const sockaddr*>(&address), kWakeAddressBytes);
}

}  // namespace tutti
