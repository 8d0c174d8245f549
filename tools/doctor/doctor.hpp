// `tutti doctor`: examines the hosts, then the links, and prints what it finds.
#pragma once

#include <optional>

#include "tutti.h"

namespace tutti::tools::doctor {

// Throws at the end if it has found a problem.
void run(std::optional<int> ranks);

}  // namespace tutti::tools::doctor
