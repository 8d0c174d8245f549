// Sockets, with the options that let them outlast a network outage.
#pragma once

#include <cstdint>

#include "tutti/detail/os/descriptor.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

// The socket does not block. A TCP socket sends at once, and probes its peer while it is idle.
Descriptor make_socket(int family);
void set_option(const Descriptor& socket, int level, int option, int value);

// Keeps both directions within the smallest MTU that IPv6 allows. It must come before the socket connects.
void use_small_packets(const Descriptor& socket);
// Makes a link's socket probe seldom, and give up only well after an outage of that length.
void probe_seldom(const Descriptor& socket, Seconds longest_outage);

// Counts all that the peer's kernel has sent, so it also grows while the peer is idle or stopped.
std::uint32_t segments_received(const Descriptor& socket);

}  // namespace tutti
