// Where the hosts of a new communicator hear of each other. One rank of each host calls it, and it repeats
// what each says to all the others, also to those that call later.
#pragma once

#include <optional>
#include <stop_token>

#include "src/bootstrap/handout.hpp"

namespace tutti {

inline Secret hub_secret(const Secret& secret) { return secret.derive("hub"); }

// A key that a hub gives to the processes of its own user and host, for as long as it runs. An unguarded
// id has no such key, and the answer only shows them who made it.
struct KeyHandout {
  Handout handout;
  Descriptor key;
};

// Runs on a thread of its own until its callers have all hung up, or `stop` is asked to. It asks that itself
// as it ends.
void open_hub(ListeningSockets listeners, const Secret& secret, std::stop_source stop,
              std::optional<KeyHandout> key = std::nullopt);

}  // namespace tutti
