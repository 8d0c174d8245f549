// Makes a queue pair to a peer, and tests it. Both ends go through the same steps over the set-up socket.
#pragma once

#include <functional>

#include "transport/rdma/queue_pair.hpp"

namespace tutti::rdma {

// Returns a queue pair that has carried test data both ways, or throws the same kind of Error at both ends:
// NoAnswer if the fabric is silent for about 3 s. The time for which the set-up socket stalls does not count,
// so an outage of the whole network is survived.
std::unique_ptr<QueuePair> connect_queue_pair(SetupSocket& setup,
                                              const std::function<const Device&()>& open_device,
                                              const Gid& mine, const Gid& theirs,
                                              const NetworkOptions& options);

}  // namespace tutti::rdma
