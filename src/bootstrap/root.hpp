// Where the hosts of a new communicator hear of each other. One rank of each host calls it, and it repeats
// what each says to all the others, also to those that call later.
#pragma once

#include <optional>
#include <stop_token>

#include "transport/socket/fd_server.hpp"

namespace tutti {

inline Secret root_secret(const Secret& secret) { return secret.derive("hub"); }

// A key that a hub gives to the processes of its own user and host, for as long as it runs. An unguarded
// id has no such key, and the answer only shows them who made it.
struct KeyServer {
  FdServer fd_server;
  Descriptor key;
};

// Runs on a thread of its own until its callers have all hung up, or `stop` is asked to. It asks that itself
// as it ends.
void start_root(ListeningSockets listeners, const Secret& secret, std::stop_source stop,
                std::optional<KeyServer> key = std::nullopt);

}  // namespace tutti
