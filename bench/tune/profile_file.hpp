// Joins what `tutti tune` has fitted with what its output file already holds.
#pragma once

#include "bench/output_file.hpp"
#include "src/settings/profile.hpp"

namespace tutti::bench {

// Returns `fitted` with the file's sections that it lacks. A file that is no profile adds nothing.
Profile with_earlier_sections(Profile fitted, const OutputFile& file);

}  // namespace tutti::bench
