#pragma once

#include "src/bootstrap/secret.hpp"
#include "tutti.h"

namespace tutti {

tuttiUniqueId make_unique_id();

// Throws if the id is not one of ours, or was made where this process cannot reach.
Secret secret_of(const tuttiUniqueId& id);

}  // namespace tutti
