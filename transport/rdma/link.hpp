#pragma once

#include "transport/rdma/buffers.hpp"
#include "transport/rdma/queue_pair.hpp"

namespace tutti::rdma {

// The memory that a link needs in its queue pair.
std::size_t link_bytes(std::size_t slot_bytes);

// Takes the wire's socket, whose end is the only sign of a peer's end while nothing is being sent.
std::unique_ptr<Link> make_link(std::unique_ptr<QueuePair> pair, SetupSocket& wire, const Device& device,
                                Buffers& buffers);

}  // namespace tutti::rdma
