#pragma once

#include "transport/rdma/queue_pair.hpp"

namespace tutti::rdma {

// The memory that a link needs in its queue pair.
std::size_t link_bytes(std::size_t slot_bytes);

// The link keeps the set-up socket, which is the only sign that the peer has closed while nothing is sent.
std::unique_ptr<Link> make_link(std::unique_ptr<QueuePair> pair, SetupSocket& setup, const Device& device,
                                Registrations& registrations);

}  // namespace tutti::rdma
