// The bootstrap root introduces the hosts of a new communicator to each other. One rank of each host, its
// leader, connects to it, and is told of up to three others, so that the leaders form a tree. The ranks'
// information then spreads over that tree by gossip. The root also passes on a failure, and says when all
// hosts know all ranks.
#pragma once

#include <optional>

#include "transport/socket/fd_server.hpp"
#include "transport/socket/shared_port.hpp"

namespace tutti {

inline Secret root_secret(const Secret& secret) { return secret.derive("root"); }

// The header of a connection to the root. A leader that connects again sends the same one.
struct RootHeader {
  std::uint64_t nonce = 0;
  int rank = 0;
  int padding = 0;
};

// A root gives this key to the processes of its own user and host. An unguarded id has no key, and the answer
// only shows them who made it.
struct KeyServer {
  Secret secret;  // what the id's bytes alone give
  FdServer server;
  Descriptor key;
};

// The root runs on the control thread until all hosts are done, or for a while after a failure.
void start_root(const std::shared_ptr<SharedPort>& port, const Secret& secret,
                std::optional<KeyServer> key = {});

// These three do nothing unless that secret's root runs in this process.
void stop_root(const Secret& secret) noexcept;
// Returns whether it runs here.
bool fail_root(const Secret& secret, const Error& error);
// This takes no loop's lock, so the control thread of another network namespace may call it.
std::optional<Error> root_failure(const Secret& secret);

}  // namespace tutti
