#pragma once

#include "tools/status/snapshot.hpp"

namespace tutti::tools {

// Follows the ranks' waits to their causes, as in "all wait for rank 3, which is outside Tutti". The result
// holds no text of the user's.
std::string verdict_on(const CommunicatorSnapshot& communicator);

}  // namespace tutti::tools
