#pragma once

#include "transport/network.hpp"

namespace tutti::rdma {

std::unique_ptr<Network> open(const NetworkOptions& options);

}  // namespace tutti::rdma
