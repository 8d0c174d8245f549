// What NCCL's settings mean for Tutti's. docs/nccl.md has the table.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "src/nccl/config.hpp"
#include "src/nccl/variables.hpp"

namespace tutti::nccl {

struct RdmaPort {
  std::string device;
  std::string number;
};

struct Translation {
  struct Default {
    std::string value;
    std::string origin;  // the NCCL variables that it comes from
  };
  // The defaults for the TUTTI_ variables that the environment leaves unset, by name.
  std::map<std::string, Default> defaults;
  Overrides overrides;
  std::vector<std::string> warnings;
};

enum class Verbosity : int { silent, version, errors, info };
Verbosity verbosity_of(const Variables& variables);

// `ports` are this host's active ones. Throws for a bad value, naming the variable.
Translation translate(const Variables& variables, std::span<const RdmaPort> ports);

}  // namespace tutti::nccl
