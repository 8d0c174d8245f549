// Puts NCCL's settings into effect in this process.
#pragma once

#include <string>

#include "src/nccl/config.hpp"

namespace tutti::nccl {

// Reads NCCL's settings afresh, and makes them Tutti's defaults. Throws for a bad value.
Overrides apply_settings();

// True if NCCL_DEBUG asks for errors to be printed.
bool prints_errors() noexcept;

// If an error names a TUTTI_ variable that the user never set, a sentence that says where it came from.
// Otherwise "".
std::string origin_of_setting_in(std::string_view error) noexcept;

}  // namespace tutti::nccl
