// Where the hosts of a new communicator hear of each other. One rank of each host calls it, and it repeats
// what each says to all the others, also to those that call later.
#pragma once

#include <stop_token>

#include "src/bootstrap/secret.hpp"
#include "tutti/descriptor.hpp"

namespace tutti {

inline Secret hub_secret(const Secret& secret) { return secret.derive("hub"); }

// Runs on a thread of its own until its callers have all hung up, or `stop` is asked to. It asks that itself
// as it ends.
void open_hub(Descriptor listener, const Secret& secret, std::stop_source stop);

}  // namespace tutti
