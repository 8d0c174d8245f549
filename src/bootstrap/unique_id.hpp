#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "src/bootstrap/endpoint.hpp"
#include "src/bootstrap/secret.hpp"
#include "tutti.h"

namespace tutti {

// What a rank needs in order to join.
struct Ticket {
  Secret secret;
  std::optional<Endpoint> hub{};  // not needed if all ranks are known to share a host
  std::uint32_t hub_process = 0;  // its own_process(), if known
  bool lacks_key = false;         // if so, the secret is incomplete until fetch_key has run
};

// Opens the hub in this process. `secret` is TUTTI_SECRET, which guards the id unless it is empty. With no
// secret, `for_own_user` keeps the id to this user's processes on this host.
tuttiUniqueId make_unique_id(const ListenOptions& options, std::string_view secret,
                             bool for_own_user = false);

// These two end the id's hub, if this process made it: for an id that is needed no more, and for one whose
// init has failed here, perhaps before the hub heard of it.
void discard(const Ticket& ticket);
void abandon(const Ticket& ticket, int rank, const std::exception& error) noexcept;

bool is_genuine(const tuttiUniqueId& id);
// Throws if the id is not genuine, or was made under another TUTTI_SECRET than that rank's.
Ticket ticket_of(const tuttiUniqueId& id, std::string_view secret = {}, int rank = 0);
// Asks the id's maker for the key, if the ticket lacks it. `waiting` runs before each sleep, and may throw.
Ticket fetch_key(Ticket ticket, int rank, const std::function<void()>& waiting);

}  // namespace tutti
