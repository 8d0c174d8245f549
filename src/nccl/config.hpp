#pragma once

#include <optional>

#include "tutti.h"

namespace tutti::nccl {

// The drop-in reports NCCL 2.28, whose whole API it has, with a patch number that no release of NCCL has.
inline constexpr int kVersion = 22899;

// An ncclConfig_t of any release. Each release has only added fields at the end.
struct Config;

// What the environment sets for every communicator, over its config.
struct Overrides {
  std::optional<int> blocking;
  std::optional<int> max_blocks;
};

// `config` may be null. Throws if it was not initialised.
tuttiConfig_t tutti_config(const Config* config, const Overrides& overrides);

}  // namespace tutti::nccl
