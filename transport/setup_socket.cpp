#include <sys/socket.h>

#include "transport/network.hpp"

namespace tutti {

void SetupSocket::send(std::span<const std::byte> bytes) {
  while (!bytes.empty())
    bytes = bytes.subspan(moved(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), POLLOUT));
}

void SetupSocket::receive(std::span<std::byte> bytes) {
  while (!bytes.empty())
    bytes = bytes.subspan(moved(recv(socket.get(), bytes.data(), bytes.size(), 0), POLLIN));
}

std::size_t SetupSocket::moved(ssize_t result, short event) {
  if (result > 0) return result;
  if (result == 0) throw LinkLost{peer, "it closed the connection during link set-up"};
  if (errno != EAGAIN && errno != EINTR)
    throw LinkLost{peer,
                   "the connection failed during link set-up: " + std::generic_category().message(errno)};
  await(event);
  return 0;
}

}  // namespace tutti
