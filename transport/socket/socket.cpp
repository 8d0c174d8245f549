#include "transport/socket/socket.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cmath>

#include "transport/socket/process.hpp"

namespace tutti {
namespace {

// TCP_USER_TIMEOUT is no alternative, since it also ends the connection to a process that is merely stopped.
void set_keepalive(const Descriptor& socket, Seconds period, int probes) {
  const auto seconds = static_cast<int>(std::ceil(period.count()));
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, probes);
}

}  // namespace

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

Descriptor make_socket(int family) {
  Descriptor made = own_socket([&] { return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  checked(made.get(), "make a socket");
  if (family == AF_UNIX) return made;
  // Accepted sockets inherit these. The library judges silence itself, so the kernel gets its most probes.
  set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(made, IPPROTO_TCP, TCP_SYNCNT, 3);
  set_option(made, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_keepalive(made, timeouts::kKeepalive, 127);
  return made;
}

void use_small_packets(const Descriptor& socket) { set_option(socket, IPPROTO_TCP, TCP_MAXSEG, 1200); }

void probe_seldom(const Descriptor& socket, Seconds longest_outage) {
  set_keepalive(socket, (longest_outage + timeouts::kNetMargin) / 2, 4);
}

std::uint32_t segments_received(const Descriptor& socket) {
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
  return info.tcpi_segs_in;
}

}  // namespace tutti
