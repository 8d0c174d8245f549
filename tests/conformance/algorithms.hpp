// All that the suite takes from inside the library: the algorithms' names, so that it runs a new one too.
#pragma once

#include <string_view>
#include <vector>

namespace tutti::conformance {

// "auto", and every family and algorithm.
std::vector<const char*> algorithm_choices();

// Whether the algorithm `used` may run when `forced` is asked for. Collectives count from broadcast.
bool may_run(int collective, std::string_view forced, std::string_view used);

}  // namespace tutti::conformance
