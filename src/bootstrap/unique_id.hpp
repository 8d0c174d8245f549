#pragma once

#include <optional>

#include "src/bootstrap/endpoint.hpp"
#include "src/bootstrap/secret.hpp"
#include "tutti.h"

namespace tutti {

// What a rank needs in order to join.
struct Ticket {
  Secret secret;
  std::optional<Endpoint> hub{};  // not needed if all ranks are known to share a host
  std::uint32_t hub_process = 0;  // its own_process(), if known
};

// Opens the hub in this process.
tuttiUniqueId make_unique_id(const ListenOptions& options);

// These two end the id's hub, if this process made it: for an id that is needed no more, and for one whose
// init has failed here, perhaps before the hub heard of it.
void discard(const Ticket& ticket);
void abandon(const Ticket& ticket, int rank, const std::exception& error) noexcept;

bool is_genuine(const tuttiUniqueId& id);
// Throws if the id is not genuine.
Ticket ticket_of(const tuttiUniqueId& id);

}  // namespace tutti
