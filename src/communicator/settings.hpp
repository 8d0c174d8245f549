#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "algorithms/planner.hpp"

namespace tutti {

using Seconds = std::chrono::duration<double>;

// The settings on which all ranks must agree. Plain data.
struct Terms {
  Preferences preferences;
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

  std::string name;
  std::optional<int> device;
  std::optional<int> max_blocks;
};

// Throws for a bad value, naming the variable.
Settings settings_from_environment();

}  // namespace tutti
