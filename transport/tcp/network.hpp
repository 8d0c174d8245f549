#pragma once

#include "transport/network.hpp"

namespace tutti::tcp {

std::unique_ptr<Network> open(const NetworkOptions& options);

}  // namespace tutti::tcp
