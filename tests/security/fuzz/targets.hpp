// libFuzzer targets for what a rank reads from outside. scripts/fuzz builds and runs them.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti::fuzz {

void handshake(std::string_view input);
void arrivals(std::string_view input);
void news(std::string_view input);
void frames(std::string_view input);
void proxy(std::string_view input);
void settings(std::string_view input);

inline void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", claim);
  std::abort();
}

// These two consume the start of the input.
inline std::string_view take(std::string_view& input, std::size_t most) {
  const std::string_view start = input.substr(0, most);
  input.remove_prefix(start.size());
  return start;
}
inline std::size_t take_byte(std::string_view& input) {
  return input.empty() ? 0 : static_cast<unsigned char>(take(input, 1)[0]);
}

// The other end may have hung up.
inline void feed(const Descriptor& socket, std::string_view bytes) {
  send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

template <typename Record>
std::string_view bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

inline std::array<Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), "make a socket pair");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace tutti::fuzz
