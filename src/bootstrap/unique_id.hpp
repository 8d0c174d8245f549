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
  bool hub_may_be_late = false;   // it opens when some rank starts, so a refusal is no error
};

// Opens the hub in this process.
tuttiUniqueId make_unique_id(const ListenOptions& options);

// Throws if the id is not one of ours.
Ticket ticket_of(const tuttiUniqueId& id);

}  // namespace tutti
