#pragma once

#include <memory>
#include <vector>

#include "transport/link.hpp"

namespace tutti::tcp {

// Headers and small payloads use the first socket. Large payloads take all the sockets in turn.
std::unique_ptr<Link> make_link(std::vector<Descriptor> sockets, int peer, std::size_t slot_bytes);

}  // namespace tutti::tcp
