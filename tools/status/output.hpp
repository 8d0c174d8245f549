// The two forms of `tutti status`'s output.
#pragma once

#include "tools/status/snapshot.hpp"

namespace tutti::tools {

// Unless `all_ranks` is set, a large communicator shows only the first few of the ranks that are alike.
std::string status_text(const std::vector<CommunicatorSnapshot>& communicators, bool all_ranks);
std::string status_json(const std::vector<CommunicatorSnapshot>& communicators,
                        const std::vector<std::string>& skipped);

}  // namespace tutti::tools
