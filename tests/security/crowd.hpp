// Unauthenticated clients, which connect only to listeners of their own process.
#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <vector>

#include "transport/socket/handshake.hpp"

namespace tutti::test {

inline SocketAddress address_of(int listener) {
  SocketAddress target{.length = sizeof target.storage, .name = "the listener"};
  checked(getsockname(listener, reinterpret_cast<sockaddr*>(&target.storage), &target.length), "getsockname");
  return target;
}

// The socket blocks.
inline Descriptor call(const SocketAddress& target) {
  Descriptor caller(checked(socket(target.storage.ss_family, SOCK_STREAM, 0), "make a socket"));
  checked(connect(caller.get(), reinterpret_cast<const sockaddr*>(&target.storage), target.length),
          "connect");
  return caller;
}

template <typename Record>
void tell(const Descriptor& socket, const Record& record) {
  send(socket.get(), &record, sizeof record, MSG_NOSIGNAL | MSG_DONTWAIT);
}

inline ClientHello hello_for(const Secret& secret) {
  const Challenge challenge{.client = random_token()};
  return {secret.id(), challenge.client, secret.prove(Proof::hello, challenge)};
}

inline bool is_open(const Descriptor& socket) {
  pollfd watch{socket.get(), POLLRDHUP, 0};
  return poll(&watch, 1, 0) == 0;
}

class Crowd {
 public:
  // There are more clients of each manner than an acceptor holds of any kind.
  static constexpr int kEach = 130;
  static constexpr int kManners = 5;

  Crowd() {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }

  void gather_at(const SocketAddress& target) {
    std::array<unsigned char, 4096> garbage;
    garbage.fill(0xff);
    for (int i = 0; i < kEach; ++i) {
      join(target);                                           // silent
      tell(join(target), 'x');                                // slow
      tell(join(target), garbage);                            // garbled
      tell(join(target), hello_for(Secret(random_token())));  // of another job
      tell(call(target), 'x');                                // gone at once
    }
  }

  [[nodiscard]] int still_connected() const { return static_cast<int>(std::ranges::count_if(all_, is_open)); }

 private:
  const Descriptor& join(const SocketAddress& target) { return all_.emplace_back(call(target)); }

  std::vector<Descriptor> all_;
};

}  // namespace tutti::test
