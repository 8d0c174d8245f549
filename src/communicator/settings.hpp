#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "algorithms/planner.hpp"
#include "src/bootstrap/endpoint.hpp"
#include "transport/network.hpp"

namespace tutti {

using Seconds = std::chrono::duration<double>;

// The settings on which all ranks must agree. Plain data.
struct Terms {
  Preferences preferences;
  std::uint32_t networks = (1U << all_networks().size()) - 1;  // a bit for each allowed row
  bool allows_shm = true;
  bool allows_cuda_ipc = true;

  bool operator==(const Terms&) const = default;
};

// What the environment and the config ask of one rank.
struct Settings {
  Terms terms;
  bool reproducible = false;
  bool debug = false;
  std::optional<Seconds> timeout;
  std::string host_id;
  ListenOptions listening;
  NetworkOptions network;

  std::string name;
  std::optional<int> device;
  std::optional<int> max_blocks;

  // Whether GPU memory would take a network even within a host.
  [[nodiscard]] bool gpus_need_network() const {
    return device && !terms.allows_cuda_ipc && terms.networks != 0;
  }
};

// Throws for a bad value, naming the variable.
Settings settings_from_environment();

}  // namespace tutti
