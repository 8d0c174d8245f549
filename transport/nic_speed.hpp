// The speeds that this host's NICs report. They are settings and not timings, so they are the same run after
// run. Each is in Mbit/s, or 0 if no NIC reports one.
#pragma once

#include <filesystem>
#include <span>

#include "transport/interfaces.hpp"
#include "transport/network.hpp"

namespace tutti {

// The speed of the first of these addresses that lies on a NIC.
int ethernet_megabits(std::span<const Address> addresses, std::span<const Interface> interfaces);

// The speed of the fastest active RDMA port that the options allow. This reads only sysfs, under `root`, so
// that a job on one host never loads libibverbs.
int rdma_megabits(const NetworkOptions& options, const std::filesystem::path& root = "/");

}  // namespace tutti
